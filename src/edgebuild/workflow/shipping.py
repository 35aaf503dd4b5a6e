"""The steps that `bundle` and `deploy` share."""

import dataclasses

from edgebuild import events
from edgebuild.binary.wheel import read_wheel
from edgebuild.device.contents import pack, wheels_to_ship
from edgebuild.device.kept import Kept
from edgebuild.device.manifest import Shipment
from edgebuild.device.protocol import Contents
from edgebuild.options import ContentOptions
from edgebuild.packages.environment import require_distinct
from edgebuild.request.indexes import consult_indexes
from edgebuild.request.planning import decide
from edgebuild.request.shipping import request_for_shipping
from edgebuild.system.cache import Cache
from edgebuild.targets.target import Target


def shipment_for(target: Target, options: ContentOptions, cache: Cache, *, keeping: Contents | None = None) -> Shipment:
    """The wheels suit what the device is `keeping`, which is not sent again."""
    events.publish("target", target)
    given = [read_wheel(path) for path in options.wheel]
    require_distinct(given)
    kept = Kept.of(keeping, given, new_model=bool(options.model))
    request = request_for_shipping(target, given, options, cache)
    request = dataclasses.replace(request, needs=(*request.needs, *kept.model_needs))
    request = consult_indexes(request, options, cache, preview=False)
    plan = decide(request)
    wheels = wheels_to_ship(plan, given, kept, options, cache)
    return pack(plan, wheels, given, options, cache)

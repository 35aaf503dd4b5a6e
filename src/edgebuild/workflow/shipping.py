"""The steps that `bundle` and `deploy` share."""

from edgebuild import events
from edgebuild.binary.wheel import read_wheel
from edgebuild.device.contents import pack, wheels_to_ship
from edgebuild.device.manifest import Shipment
from edgebuild.options import ContentOptions
from edgebuild.packages.environment import require_distinct
from edgebuild.request.indexes import consult_indexes
from edgebuild.request.planning import decide
from edgebuild.request.shipping import request_for_shipping
from edgebuild.system.cache import Cache
from edgebuild.targets.target import Target


def shipment_for(target: Target, options: ContentOptions, cache: Cache) -> Shipment:
    events.publish("target", target)
    given = [read_wheel(path) for path in options.wheel]
    require_distinct(given)
    request = request_for_shipping(target, given, options, cache)
    request = consult_indexes(request, options, cache, preview=False)
    plan = decide(request)
    wheels = wheels_to_ship(plan, given, options, cache)
    return pack(plan, wheels, options, cache)

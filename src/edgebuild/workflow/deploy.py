"""`deploy`: install a release on each device."""

import sys

from edgebuild.device.bundle import read_bundle
from edgebuild.device.hosts import HostReport, on_each
from edgebuild.device.installer import Installer
from edgebuild.device.probe import probe_device
from edgebuild.device.protocol import Deployment
from edgebuild.options import DeployOptions
from edgebuild.system.cache import Cache
from edgebuild.workflow.shipping import shipment_for


def deploy(options: DeployOptions, cache: Cache) -> list[HostReport]:
    bundled = read_bundle(options.bundle, Installer(sys.executable), cache) if options.bundle else None

    def deploy_to(installer: Installer) -> Deployment:
        shipment = bundled or shipment_for(probe_device(installer), options, cache)
        return installer.install(shipment, options.venv, force=options.force, timeout=options.timeout)

    return on_each(options.host, options.python, options.ssh_config, deploy_to)

"""The typed client of a smoothcert service. It imports torch only to export an `nn.Module`."""

from smoothcert.client.client import Client
from smoothcert.client.finished import Finished
from smoothcert.client.transport import ServiceError

__all__ = ["Client", "Finished", "ServiceError"]

"""A seat's only way out. `moorage.model.network` decides; this package speaks the protocols."""

from moorage.actors.seat.proxy.environment import proxy_environment
from moorage.actors.seat.proxy.proxy import Proxy

__all__ = ["Proxy", "proxy_environment"]

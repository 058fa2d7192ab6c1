"""A route is one send topic's way out: a push provider, or a channel with a choice of vendors."""

from pabal.pipeline.routes.channel import ChannelRoute
from pabal.pipeline.routes.push import PushRoute
from pabal.pipeline.routes.route import Route

__all__ = ["ChannelRoute", "PushRoute", "Route"]

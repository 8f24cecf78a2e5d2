"""The whole server as a Ray Serve application, which scales with the number of open requests."""

import asyncio
from pathlib import Path

from pydantic import BaseModel, ConfigDict
from ray import serve
from ray.serve.experimental.round_robin_router import RoundRobinRouter
from starlette.applications import Starlette

from guard_proxy.server.app import create_app
from guard_proxy.server.settings import Settings


class Arguments(BaseModel):
    """As the options of `guard-proxy serve`. The policy must be at the same path on every node."""

    model_config = ConfigDict(extra="forbid")

    policy: Path | None = None
    upstream: str | None = None


@serve.deployment(
    ray_actor_options={"num_cpus": 1},
    # Most open requests only wait for their upstream, and the server sheds load itself. Ray's default is 5.
    max_ongoing_requests=1000,
    # By default a proxy fills the replicas on its own node first, which with so much room would leave the rest idle.
    request_router_config={"request_router_class": RoundRobinRouter},
    max_queued_requests=1000,
    graceful_shutdown_timeout_s=300,
    autoscaling_config={"min_replicas": 1, "max_replicas": 20, "target_ongoing_requests": 50},
)
@serve.ingress()
class GuardProxy:
    def __init__(self, arguments: Arguments) -> None:
        # A replica cannot tell who can reach Ray's proxies, so it asks for keys as a public server does.
        self._settings = Settings(arguments.policy, arguments.upstream, host="0.0.0.0")

    async def __serve_build_asgi_app__(self) -> Starlette:
        return await asyncio.to_thread(create_app, self._settings)


def build(arguments: Arguments) -> serve.Application:
    """The `import_path` of a Serve config, or what to give to `serve.run`."""
    return GuardProxy.bind(arguments)  # type: ignore[attr-defined, no-any-return]

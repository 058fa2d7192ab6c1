from starlette.routing import BaseRoute

from pabal.api.services import Services


def console_routes(services: Services) -> list[BaseRoute]:
    return []

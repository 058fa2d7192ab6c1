def plan() -> None:
    raise NotImplementedError

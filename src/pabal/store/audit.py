from pabal.store.database import Database


class Audit:
    def __init__(self, database: Database) -> None:
        self._database = database

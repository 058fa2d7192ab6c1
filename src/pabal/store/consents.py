from pabal.store.database import Database


class Consents:
    def __init__(self, database: Database) -> None:
        self._database = database

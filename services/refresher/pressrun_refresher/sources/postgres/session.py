"""What a session can do only on PostgreSQL."""

from collections.abc import AsyncIterator

from pressrun_refresher.sources.interface import Query
from pressrun_refresher.sources.postgres.driver import PostgresDriver
from pressrun_refresher.sources.session import DriverSession


class PostgresSession(DriverSession):
    _driver: PostgresDriver

    async def change_zone(self, name: str) -> None:
        """Use another time zone from here on, in the same snapshot."""
        await self._driver.change_zone(name)

    def read_copy_text(self, query: Query) -> AsyncIterator[bytes]:
        """The rows as `COPY` writes them, for another `COPY` to read."""
        self._reads.append(self._driver.copy_text(query))
        return self._reads[-1]

"""DuckDB, which reads text tables and Parquet."""

from functools import cache
from typing import Any

from jaxsvm._inputs.extras import import_extra

# It is to fetch nothing, and to leave nothing in the working folder.
SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}


class Unreadable(ValueError):
    """DuckDB refused a file."""


@cache
def _connection() -> Any:
    connection = import_extra("duckdb", "cli").connect(config=SETTINGS)
    connection.execute("SET enable_progress_bar = false")
    # A plain scan has nothing to optimise. On a wide table trying takes seconds, and DuckDB 2.0
    # turns try_cast into a cast that raises.
    return connection.execute("PRAGMA disable_optimizer")


def literal(text: object) -> str:
    """Text as SQL. A query with parameters would be fetched on one core."""
    return "'" + str(text).replace("'", "''") + "'"


def run_query(query: str) -> dict[str, Any]:
    """A query's columns as arrays, with NULL masked. Its errors come out as the usual ones."""
    duckdb = import_extra("duckdb", "cli")
    try:
        return dict(_connection().sql(query).fetchnumpy())
    except duckdb.OutOfMemoryException:
        raise MemoryError("it does not fit in memory") from None
    except (duckdb.Error, RuntimeError) as error:
        # DuckDB consumes a Ctrl-C, and leaves only these words of it.
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise Unreadable(str(error).partition("\n")[0]) from None

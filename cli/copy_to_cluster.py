"""`stoker copy-to-cluster`: copies the data of a stopped Stoker from one Redis to a Cluster."""

from shared.errors import FatalError, StoreError
from shared.settings import CopySettings
from shared.store import Store
from shared.store.errors import NoPermissionError
from shared.store.partitions.copy import copy_to_cluster
from shared.store.preflight import ACL_RULES


async def copy(settings: CopySettings) -> None:
    async with Store(settings.redis) as source, Store(settings.to) as target:
        try:
            copied = await copy_to_cluster(source, target)
        except StoreError as error:
            remedy = "The Cluster's version of Redis must be at least that of --redis."
            raise FatalError(f"{error} {remedy}") from error
        except NoPermissionError as error:
            raise FatalError(f"The user needs {ACL_RULES} +restore, on both.") from error
    print(
        f"Copied {copied:,} keys. Start Stoker on the Cluster, with the same --storage as before."
    )

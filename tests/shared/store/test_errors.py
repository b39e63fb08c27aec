"""Errors from Redis are told apart by code, in the wordings of Redis 6.2, 7.0 and 8.8."""

import pytest

from cli.children import free_port
from shared.errors import OutOfMemoryError, StoreError, UnavailableError
from shared.store import keys
from shared.store.errors import NewerFormatError, ReplyError
from tests.shared.store.shortcuts import submit

IN_6_2 = "ERR Error running script (call to f_0a9f): @user_script:1: @user_script: 1: "


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("OOM command not allowed when used memory > 'maxmemory'.", "OOM"),
        (IN_6_2 + "-OOM command not allowed when used memory > 'maxmemory'.", "OOM"),
        (IN_6_2 + "-READONLY You can't write against a read only replica.", "READONLY"),
        ("EXECABORT Transaction discarded because of: OOM command not allowed", "OOM"),
        ("EXECABORT Transaction discarded because of previous errors.", "EXECABORT"),
        (IN_6_2 + "The user executing the script can't run this command or subcommand", "NOPERM"),
        ("ERR The user executing the script can't publish to the channel", "NOPERM"),
        ("ERR ACL failure in script: No permissions to access a key", "NOPERM"),
        ("ERR Script attempted to access a non local key in a cluster node", "CLUSTERDOWN"),
        ("ERR Script attempted to access a slot not served", "CLUSTERDOWN"),
        ("ERR user_script:1: a field named maxmemory is BUSY", "ERR"),
    ],
)
def test_a_reply_has_the_same_code_in_every_version(reply, code):
    assert ReplyError(reply).code == code


async def test_each_code_becomes_its_own_type_of_error(store):
    redis = store.connection.redis
    await redis.set(keys.JOB("job_0"), "not a hash")
    with pytest.raises(StoreError):
        await store.jobs.cancel("job_0")
    await redis.config_set("maxmemory", 1)
    with pytest.raises(OutOfMemoryError):
        await store.connection.run("EVAL", "redis.call('SET', 'a', 1)", 0)
    await redis.config_set("maxmemory", 0)
    await redis.set(keys.FORMAT(), keys.FORMAT_VERSION + 1)
    with pytest.raises(NewerFormatError) as raised:
        await store.jobs.get("job_0")
    assert raised.value.error.code == "newer_format"


async def test_an_error_in_a_transaction_does_not_quote_the_request(store):
    await store.connection.redis.replicaof("127.0.0.1", free_port())
    with pytest.raises(UnavailableError, match="it is a replica") as raised:
        await submit(store)
    assert "prompt" not in f"{raised.value} {raised.value.__cause__}"

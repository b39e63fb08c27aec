"""Real `redis-server` processes as a Sentinel service or as a Cluster, on loopback."""

from bench.redis_groups.cluster import SLOTS, Cluster
from bench.redis_groups.group import RedisGroup
from bench.redis_groups.node import OPEN, Node, Security
from bench.redis_groups.sentinel import SERVICE, SentinelService

__all__ = [
    "OPEN",
    "SERVICE",
    "SLOTS",
    "Cluster",
    "Node",
    "RedisGroup",
    "Security",
    "SentinelService",
]

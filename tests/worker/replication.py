"""A Redis primary and replica behind one address, as a managed service provides them."""

from contextlib import suppress

from redis import Redis, RedisError

from service.launcher import redis_server
from tests.services import get_free_port, wait_until


class ReplicatedRedis:
    """Two servers of `cluster`, with files under `directory`. Its Redis socket links to the primary's."""

    def __init__(self, cluster, directory):
        self._cluster = cluster
        self._ports = [get_free_port(), get_free_port()]
        self._sockets = [cluster.redis_socket.with_name(f"redis-{index}.sock") for index in range(2)]
        self._config_paths = [directory / f"redis-{index}.conf" for index in range(2)]
        self._processes = []
        self._primary_index = 0
        for index, port in enumerate(self._ports):
            program, *options = redis_server.build_command(directory / f"redis-{index}", self._sockets[index])
            options += ["--port", port, "--bind", "127.0.0.1", "--repl-diskless-sync-delay", 0]
            self._processes.append(cluster.spawn("redis", [program, self._write_role(index), *options]))
        self._update_address()
        wait_until(self._is_replica_ready)

    def fail_over(self):
        """Swap the roles with FAILOVER, and then repoint the address. Open connections stay open."""
        wait_until(self._is_replica_ready)
        self._run_command(self._primary_index, "FAILOVER")
        wait_until(lambda: self._get_info(self._primary_index).get("master_link_status") == "up")
        self._primary_index = 1 - self._primary_index
        for index in range(2):
            self._write_role(index)
        self._update_address()

    def _write_role(self, index):
        """Write the configuration file that gives server `index` its current role after a restart."""
        is_primary = index == self._primary_index
        path = self._config_paths[index]
        path.write_text("" if is_primary else f"replicaof 127.0.0.1 {self._ports[self._primary_index]}\n")
        return path

    def _update_address(self):
        link = self._cluster.redis_socket.with_name("new.sock")
        link.symlink_to(self._sockets[self._primary_index])
        link.replace(self._cluster.redis_socket)
        self._cluster.redis = self._processes[self._primary_index]

    def _is_replica_ready(self):
        """After a full resynchronization, the replica's data is durable only once its file is rewritten."""
        replica_state = self._get_info(self._primary_index).get("slave0", {}).get("state")
        info = self._get_info(1 - self._primary_index)
        is_rewriting = info.get("aof_rewrite_in_progress") or info.get("aof_rewrite_scheduled")
        return replica_state == "online" and info.get("master_link_status") == "up" and not is_rewriting

    def _get_info(self, index):
        with suppress(RedisError):
            return self._run_command(index, "INFO")
        return {}

    def _run_command(self, index, *command):
        with Redis(unix_socket_path=str(self._sockets[index])) as client:
            return client.execute_command(*command)

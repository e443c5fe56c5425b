"""Connection to a Ray cluster, or to a private loopback-only Ray that is removed on exit."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]
from ray.exceptions import AuthenticationError

from tts_audit import AuditError

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # This variable also applies on Linux, despite its name. Without it, Ray detects its IP address
    # by opening a socket to a public DNS server, and then listens on all interfaces.
    ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
}
MAX_TEMP_PATH_BYTES = 26
"""Ray nests its Unix sockets in the temp directory, and their paths are limited to ~100 bytes."""
OBJECT_STORE_BYTES = 2**28
"""The object store carries only tasks. Their outputs go to the audit's store."""


@contextmanager
def connect_to_ray(address: str | None) -> Iterator[None]:
    """Connect to the cluster at `address` for the context, or start a private Ray if None."""
    # The caller initialized Ray, so the caller shuts it down.
    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, ENVIRONMENT))
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        if address in (None, "local"):
            options = stack.enter_context(_configure_private_ray())
        else:
            options = {"address": address}
        stack.callback(ray.shutdown, wait_for_processes=True)
        try:
            # Under `uv run`, Ray would otherwise upload the working directory and any corpus in it.
            with patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
                ray.init(**options, log_to_driver=False, logging_level=logging.ERROR)
        except (AuthenticationError, ConnectionError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise AuditError(
                f"Can't connect to Ray ({cause}). Check `executor.address` and that this machine "
                "has joined the cluster, or omit the address to use only this machine.",
                code="ray_connection_failed",
            ) from error
        yield


@contextmanager
def _configure_private_ray() -> Iterator[dict[str, Any]]:
    """Yield the `ray.init` options of a private Ray, with its temp directory and patches active."""
    temp_path_fits = len(os.fsencode(tempfile.gettempdir())) <= MAX_TEMP_PATH_BYTES
    with (
        tempfile.TemporaryDirectory(
            prefix="ray", dir=None if temp_path_fits else "/tmp"
        ) as temp_directory,
        _use_random_auth_token(),
        # This server starts even with the dashboard and usage statistics disabled, and queries the
        # metadata endpoints of three cloud providers.
        patch.object(Node, "start_api_server"),
        # A single node needs no autoscaler.
        patch.object(Node, "start_monitor"),
    ):
        yield {
            "address": "local",
            "include_dashboard": False,
            # If Ray detects a TPU, it queries a metadata endpoint for the type.
            "resources": {"TPU": 0},
            "object_store_memory": OBJECT_STORE_BYTES,
            # A subdirectory, because Ray makes its own directory world-accessible.
            "_temp_dir": f"{temp_directory}/r",
            "_system_config": {
                "automatic_object_spilling_enabled": False,
                "enable_metrics_collection": False,
                "enable_worker_prestart": False,
            },
        }


@contextmanager
def _use_random_auth_token() -> Iterator[None]:
    """Enable authentication with an in-memory token, since any local user can reach loopback."""

    def reload_auth_config() -> None:
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()

    try:
        with patch.dict(os.environ, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32)):
            reload_auth_config()
            yield
    finally:
        reload_auth_config()

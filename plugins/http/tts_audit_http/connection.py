"""HTTP requests to the configured origin, and the mapping from status codes to errors."""

from base64 import b64encode
from collections.abc import Container, Mapping
from typing import Any
from urllib.parse import unquote

import httpx

from tts_audit import AuditError
from tts_audit_http.endpoint import Endpoint
from tts_audit_http.errors import CUT_OFF, NonRetryableError, RejectedError, RequestError
from tts_audit_http.rate_limit import RateLimiter
from tts_audit_http.url import expand_variables, get_origin, read_secret

ROUTE_NOT_FOUND = (
    "does not have this protocol's route or model; check `url`, `protocol` and `model`"
)
FATAL_STATUS_MESSAGES = {
    401: "requires a valid key; check `key_env`, the key and the account's quota",
    402: "requires payment; add credit to the account",
    403: "forbids this request; check `key_env` and the key's permissions",
    404: ROUTE_NOT_FOUND,
    405: ROUTE_NOT_FOUND,
    407: "is behind a proxy that requires authentication; check `proxy`",
}
RETRYABLE_STATUSES = (408, 409, 425, 429)


class Connection:
    """An HTTP client on httpx's transport layer. `httpx.AsyncClient` would log secrets in URLs."""

    def __init__(
        self, endpoint: Endpoint, rate_limiter: RateLimiter, route: str, key_header: str
    ) -> None:
        url = httpx.URL(expand_variables(endpoint.url))
        self.origin = get_origin(endpoint.url)
        self.max_response_bytes = int(endpoint.max_reply_mb * 1e6)
        self._rate_limiter = rate_limiter
        self._url = url.copy_with(userinfo=b"", query=None)
        self._base_path = _strip_route_prefix(self._url.raw_path.decode(), route)
        self._params = url.params
        # Disable compression, because the decompressed size is unbounded.
        self._headers = httpx.Headers({"User-Agent": "tts-audit", "Accept-Encoding": "identity"})
        if url.userinfo:
            credentials = unquote(url.userinfo.decode()).encode()
            if not url.password:
                credentials += b":"
            self._headers["Authorization"] = f"Basic {b64encode(credentials).decode()}"
        if endpoint.key_env:
            header = endpoint.key_header or key_header
            scheme = "Bearer " if header.lower() == "authorization" else ""
            self._headers[header] = scheme + read_secret(endpoint.key_env)
        self._transport = httpx.AsyncHTTPTransport(
            proxy=endpoint.proxy and expand_variables(endpoint.proxy),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
        )

    async def send(
        self,
        method: str,
        route: str,
        *,
        params: Mapping[str, str] | None = None,
        allow: Container[int] = (),
        **body: Any,
    ) -> httpx.Response:
        """Send a `method` request to `route`, and return the response with its body read.

        `params` extends the query string, and `body` is passed to `httpx.Request`. Raises unless
        the status is 2xx or in `allow`.
        """
        request = httpx.Request(
            method,
            self._url.copy_with(path=self._base_path + route),
            params=self._params.merge(params),
            headers=self._headers,
            **body,
        )
        try:
            response = await self._transport.handle_async_request(request)
        except httpx.ConnectError as error:
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            raise RequestError(
                "untrusted certificate" if is_untrusted else "no connection"
            ) from None
        except httpx.TransportError:
            raise RequestError("connection lost") from None
        try:
            if response.status_code not in allow:
                self._raise_for_status(response)
            content = await self._read_body(response)
        finally:
            await response.aclose()
        response.headers.pop("Content-Encoding", None)
        return httpx.Response(response.status_code, headers=response.headers, content=content)

    async def close(self) -> None:
        await self._transport.aclose()

    def _raise_for_status(self, response: httpx.Response) -> None:
        """Raise `AuditError` if the status of `response` is fatal, or `RequestError` if not 2xx."""
        status = response.status_code
        if response.is_success:
            return
        if response.is_redirect:
            raise AuditError(
                f"{self.origin} redirects (HTTP {status}), and clips are sent only to the "
                "configured URL; set `url` to the redirect target, if you trust it",
                code="redirect",
            )
        if status in FATAL_STATUS_MESSAGES:
            raise AuditError(
                f"{self.origin} (HTTP {status}) {FATAL_STATUS_MESSAGES[status]}",
                code="fatal_http_status",
            )
        if status in RETRYABLE_STATUSES or response.is_server_error:
            self._rate_limiter.apply_retry_after(response.headers.get("Retry-After", ""))
            raise RequestError(f"HTTP {status}")
        raise RejectedError(f"HTTP {status}")

    async def _read_body(self, response: httpx.Response) -> bytes:
        """Return the body of `response`. Raise if it is incomplete or exceeds `max_reply_mb`."""
        size_error = NonRetryableError(
            f"reply over max_reply_mb ({self.max_response_bytes / 1e6:g})"
        )
        if int(response.headers.get("Content-Length", 0)) > self.max_response_bytes:
            raise size_error
        content = bytearray()
        try:
            async for chunk in response.aiter_raw():
                content += chunk
                if len(content) > self.max_response_bytes:
                    raise size_error
        except httpx.TransportError:
            raise RequestError(CUT_OFF) from None
        return bytes(content)


def _strip_route_prefix(path: str, route: str) -> str:
    """Return `path` without a trailing prefix of `route`: users often paste `.../v1`."""
    segments = route.rstrip("/").split("/")
    route_prefixes = ("/".join(segments[:count]) for count in range(len(segments), 0, -1))
    path = path.rstrip("/")
    return next(path.removesuffix(prefix) for prefix in route_prefixes if path.endswith(prefix))

"""API keys, and the HMAC tokens derived from them: signed links and read-only sessions."""

import hashlib
import hmac
import time
from urllib.parse import parse_qsl, unquote

from service.errors import UnauthorizedError

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 15 * 60


class Keyring:
    """The accepted keys. It is falsy if there are none.

    `owners_by_secret` maps each secret to its owner's name. `is_generated` is true if the service generated
    the key itself.
    """

    def __init__(self, owners_by_secret: dict[str, str], *, is_generated: bool = False) -> None:
        # The time to look up a digest does not depend on how much of a secret was guessed correctly.
        self._owners_by_digest = {_hash_text(secret): owner for secret, owner in owners_by_secret.items()}
        self._advice = "Send `Authorization: Bearer KEY`. " + (
            "`keepsight key` prints the key that the service generated."
            if is_generated
            else "The service's operator has the keys."
        )

    def __bool__(self) -> bool:
        return bool(self._owners_by_digest)

    def authenticate_key(self, authorization: str) -> str:
        """Return the owner of the key in `authorization`, the value of an Authorization header."""
        owner = self._owners_by_digest.get(_hash_bearer_key(authorization))
        if owner is None:
            raise UnauthorizedError(f"The API key is not valid for this service. {self._advice}")
        return owner

    def authenticate_session(self, token: str) -> str:
        """Return the owner of the session cookie `token`."""
        return self._verify_token(token, "", "This service requires an API key.")

    def authenticate_link(self, token: str, path: str, query: str) -> str:
        """Return the owner who signed `token` for the percent-decoded `path` and the raw `query`."""
        scope = _get_link_scope(path, query)
        return self._verify_token(token, scope, "The signed link has expired or was modified.")

    def _verify_token(self, token: str, scope: str, failure_message: str) -> str:
        expiry, _, signature = token.partition(".")
        for key_digest, owner in self._owners_by_digest.items():
            expected_signature = _compute_signature(key_digest, expiry, scope)
            is_authentic = hmac.compare_digest(expected_signature.encode(), signature.encode())
            if is_authentic and int(expiry) > time.time():
                return owner
        raise UnauthorizedError(f"{failure_message} {self._advice}")


def create_session_token(authorization: str) -> str:
    """Return a token with the read access of the key in `authorization`, valid for `SESSION_SECONDS`."""
    return _create_token(authorization, SESSION_SECONDS, "")


def sign_link(authorization: str, url: str) -> str:
    """Return `url`, a path and query, with a signature that lets anyone GET it as `authorization` does."""
    path, _, query = url.partition("?")
    token = _create_token(authorization, LINK_SECONDS, _get_link_scope(unquote(path), query))
    return f"{path}?{query}{'&' if query else ''}signature={token}"


def get_session_cookie_name(host: str) -> str:
    """Return a name unique to `host`, the Host header, since browsers share cookies across ports."""
    return f"keepsight_{_hash_text(host).hex()[:8]}"


def _hash_text(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _hash_bearer_key(authorization: str) -> bytes:
    scheme, _, secret = authorization.partition(" ")
    return _hash_text(secret.strip() if scheme.lower() == "bearer" else "")


def _get_link_scope(path: str, query: str) -> str:
    """Return a canonical form of `path` and `query` that does not depend on their percent-encoding."""
    return ascii((path, parse_qsl(query, keep_blank_values=True)))


def _create_token(authorization: str, lifetime_seconds: int, scope: str) -> str:
    expiry = str(int(time.time()) + lifetime_seconds)
    return f"{expiry}.{_compute_signature(_hash_bearer_key(authorization), expiry, scope)}"


def _compute_signature(key_digest: bytes, expiry: str, scope: str) -> str:
    return hmac.new(key_digest, ascii((expiry, scope)).encode(), "sha256").hexdigest()

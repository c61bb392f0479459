"""JSON Web Tokens for the `token` workload, and for the overload."""

import base64
import hmac
import json
import time

SECRET = "a secret that only the benchmark knows"
JWT = f"jwt = {{ secret = '{SECRET}', issuer = 'https://id.example', audience = 'api' }}"
CHECK = "check = { path = '/whoami', ttl = '1h' }"
SESSION = "Authorization: Bearer 9944b09199c62bcf9418ad846dd0e4bbdfc6ee4b"


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def bearer(length: int, subject: str = "7") -> str:
    """A header line whose token has about this many bytes."""

    def token(padding: str) -> str:
        claims = {
            "iss": "https://id.example",
            "aud": "api",
            "sub": subject,
            "tenant": "north",
            "exp": int(time.time()) + 86_400,
            "jti": padding,
        }
        parts = ({"alg": "HS256", "typ": "JWT"}, claims)
        signed = ".".join(_encode(json.dumps(part).encode()) for part in parts)
        return f"{signed}.{_encode(hmac.digest(SECRET.encode(), signed.encode(), 'sha256'))}"

    return "Authorization: Bearer " + token("x" * ((length - len(token(""))) * 3 // 4))

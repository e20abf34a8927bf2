"""AWS's credential services on loopback, and a gate that lets only their credentials through to MinIO.

    with CredentialService(lifetime=5) as service, FaultProxy(minio) as proxy:
        proxy.on(None, None, service.gate)
        walc.using(archive.via(proxy.endpoint)).with_env(**NO_KEYS, **service.container_env)(...)
"""

import json
import secrets
import time
from dataclasses import dataclass
from datetime import datetime, timezone
from urllib.parse import parse_qsl

from support.fault_proxy import LoopbackServer, Response, error_body

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
_ROLES = "/latest/meta-data/iam/security-credentials/"
_TOKEN_LIFETIME = "x-aws-ec2-metadata-token-ttl-seconds"


def _json(document):
    return Response(200, json.dumps(document).encode())


@dataclass
class Keys:
    key_id: str
    secret: str
    token: str
    expires: float
    # How they were come by: "given", "container", "instance", or a role's ARN.
    origin: str

    @property
    def env(self):
        return {
            "AWS_ACCESS_KEY_ID": self.key_id,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_SESSION_TOKEN": self.token,
        }

    @property
    def ini(self):
        return "".join(f"{name.lower()} = {value}\n" for name, value in self.env.items())

    def fields(self, token_name):
        return {
            "AccessKeyId": self.key_id,
            "SecretAccessKey": self.secret,
            token_name: self.token,
            "Expiration": datetime.fromtimestamp(self.expires, timezone.utc).isoformat(),
        }


class CredentialService(LoopbackServer):
    """STS, a container's agent, EC2's metadata service and SSO in one.

    `token` is the web identity and the container's token.
    """

    def __init__(self, lifetime=3600):
        self.lifetime = lifetime
        self.token = secrets.token_hex(16)
        self.issued = {}
        # (form, the caller's Keys or None) for each role that was assumed.
        self.assumed = []
        # The Keys of each request that the gate passed, and the error code of each that it refused.
        self.passed = []
        self.refused = []
        # While above 0, each request uses up one and gets a 503.
        self.outages = 0
        # Responses, each of which stands in for one answer.
        self.mishaps = []
        # If set, the Response to each request for a metadata session; the service then needs none.
        self.instead_of_session = None
        self.gives_keys = True
        # What an SSO login must hold. A renewal replaces both.
        self.access_token, self.refresh_token = secrets.token_hex(16), secrets.token_hex(16)
        self._session = secrets.token_hex(16)
        super().__init__()

    @property
    def sts_env(self):
        return {"AWS_ENDPOINT_URL_STS": self.endpoint}

    @property
    def container_env(self):
        return {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.endpoint}/container",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN": self.token,
        }

    @property
    def instance_env(self):
        return {"AWS_EC2_METADATA_SERVICE_ENDPOINT": self.endpoint, "AWS_EC2_METADATA_DISABLED": "false"}

    @property
    def sso_env(self):
        return {"AWS_ENDPOINT_URL_SSO": self.endpoint, "AWS_ENDPOINT_URL_SSO_OIDC": self.endpoint}

    @property
    def origins(self):
        """Where the credentials came from that reached the store."""
        return {keys.origin for keys in self.passed}

    @property
    def secrets(self):
        """All that must never be logged."""
        own = [self.token, self._session, self.access_token, self.refresh_token]
        return own + [x for k in self.issued.values() for x in (k.secret, k.token)]

    def issue(self, origin="given"):
        key_id, secret, token = "ASIA" + secrets.token_hex(8), secrets.token_hex(20), secrets.token_hex(200)
        self.issued[key_id] = Keys(key_id, f"{secret}/+", f"{token}/+=", time.time() + self.lifetime, origin)
        return self.issued[key_id]

    def revoke_all(self):
        for keys in list(self.issued.values()):
            keys.expires = 0

    def gate(self, request):
        """An action for FaultProxy."""
        keys, code = self._authenticate(request)
        if code:
            self.refused.append(code)
            # AWS's errors repeat the token.
            body = error_body(code, f"refused {request.headers.get('x-amz-security-token')}")
            return Response(400 if code == "ExpiredToken" else 403, body)
        self.passed.append(keys)
        return request.forward(resign=True)

    def _authenticate(self, request):
        keys = self.issued.get(request.credential[0])
        if not keys:
            return None, "InvalidAccessKeyId"
        if not request.is_signed_with(keys.secret):
            return None, "SignatureDoesNotMatch"
        if request.headers.get("x-amz-security-token") != keys.token:
            return None, "InvalidToken"
        return keys, "ExpiredToken" if time.time() > keys.expires else None

    def answer(self, request):
        route = request.method, request.path
        if self.outages > 0:
            self.outages -= 1
            return Response(503)
        if self.mishaps:
            return self.mishaps.pop(0)
        if route == ("GET", "/federation/credentials"):
            return self._give_role_of_login(request)
        if route == ("POST", "/token"):
            return self._renew_login(json.loads(request.body))
        if route == ("POST", "/"):
            return self._assume_role(request)
        if route == ("GET", "/container") and request.headers.get("authorization") == self.token:
            return Response(200, json.dumps(self.issue("container").fields("Token")).encode())
        if route == ("PUT", "/latest/api/token") and _TOKEN_LIFETIME in request.headers:
            return self.instead_of_session or Response(200, self._session.encode())
        if request.headers.get("x-aws-ec2-metadata-token") == self._session or self.instead_of_session:
            if route == ("GET", _ROLES):
                return Response(200, b"database-role\n")
            if route == ("GET", f"{_ROLES}database-role"):
                fields = self.issue("instance").fields("Token")
                return _json({name: text for name, text in fields.items() if self.gives_keys or "Key" not in name})
        return Response(401)

    def _give_role_of_login(self, request):
        if request.headers.get("x-amz-sso_bearer_token") != self.access_token:
            return Response(401, b"{}", {"x-amzn-errortype": "UnauthorizedException:http://internal"})
        keys = self.issue(f"{request.query['account_id']}/{request.query['role_name']}")
        fields = {"accessKeyId": keys.key_id, "secretAccessKey": keys.secret, "sessionToken": keys.token}
        return _json({"roleCredentials": {**fields, "expiration": int(keys.expires * 1000)}})

    def _renew_login(self, form):
        client = {"clientId": "client", "clientSecret": self.token}
        if form != {"grantType": "refresh_token", "refreshToken": self.refresh_token, **client}:
            return Response(400, b'{"error": "invalid_grant"}', {"x-amzn-errortype": "InvalidGrantException"})
        self.access_token, self.refresh_token = secrets.token_hex(16), secrets.token_hex(16)
        return _json({"accessToken": self.access_token, "refreshToken": self.refresh_token, "expiresIn": 3600})

    def _assume_role(self, request):
        form = dict(parse_qsl(request.body.decode()))
        action = form["Action"]
        if action == "AssumeRole":
            caller, code = self._authenticate(request)
            code = code or (request.credential[3] != "sts" and "SignatureDoesNotMatch")
        else:
            caller, code = None, form["WebIdentityToken"] != self.token and "InvalidIdentityToken"
        if code:
            detail = f"<Code>{code}</Code><Message>refused {form.get('WebIdentityToken')}</Message>"
            return Response(403, f"<ErrorResponse><Error>{detail}</Error></ErrorResponse>".encode())
        self.assumed.append((form, caller))
        fields = self.issue(form["RoleArn"]).fields("SessionToken")
        elements = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        result = f"<{action}Result><Credentials>{elements}</Credentials></{action}Result>"
        return Response(200, f"<{action}Response>{result}</{action}Response>".encode())

"""Google's and Azure's login and metadata services, all on one loopback port. Each checks what its documentation asks.

    with LoginService(workdir) as logins:
        server.logins = logins          # the CloudServer now takes only its tokens
        walc.with_env(**logins.ways["azure client secret"])
"""

import base64
import functools
import json
import secrets
import time
from email.utils import formatdate
from urllib.parse import parse_qsl

from support.fault_proxy import LoopbackServer
from support.google import as_json
from support.processes import run

SECRET, SUBJECT = "hunter2&secret", "subject.token.1"
CLOUD_PLATFORM = "https://www.googleapis.com/auth/cloud-platform"
STORAGE = "https://www.googleapis.com/auth/devstorage.read_write"
AZURE_RESOURCE = "https://storage.azure.com/"


@functools.cache
def _private_key():
    return run("openssl", "genpkey", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:2048").stdout


def _decode(text):
    return base64.urlsafe_b64decode(text + "==")


class LoginService(LoopbackServer):
    """`failures` are the statuses of its next replies. `skew` is how many seconds its clock is ahead."""

    lifetime = 3600
    skew = 0

    def __init__(self, directory):
        super().__init__()
        self.failures, self.issued, self._good_until = [], [], {}
        self._directory = directory
        self.subject_file = self._write("subject", SUBJECT + "\n")
        self._key_file = self._write("key.pem", _private_key())
        self.ways = {**self._google_ways(), **self._azure_ways()}

    def accepts(self, token):
        return time.time() < self._good_until.get(token, 0)

    def revoke(self):
        self._good_until = {}

    def _write(self, name, text):
        (self._directory / name).write_text(text)
        return self._directory / name

    def _google_ways(self):
        account = {"type": "service_account", "client_email": "a@b", "private_key": _private_key(),
                   "private_key_id": "k1", "token_uri": f"{self.endpoint}/token"}
        user = {"type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": SECRET,
                "token_uri": f"{self.endpoint}/token"}
        external = {"type": "external_account", "audience": "//iam/pool", "subject_token_type": "jwt",
                    "token_url": f"{self.endpoint}/token", "credential_source": {"file": str(self.subject_file)}}
        acting = {"service_account_impersonation_url": f"{self.endpoint}/a@b:generateAccessToken"}
        by_url = {"url": f"{self.endpoint}/subject?a=b", "headers": {"Metadata": "True"},
                  "format": {"type": "json", "subject_token_field_name": "value"}}
        files = {
            "service account": account, "user": user, "external file": external,
            "external url acting": {**external, **acting, "credential_source": by_url},
            "user acting": {"type": "impersonated_service_account", "source_credentials": user, **acting},
        }
        ways = {name: {"GOOGLE_APPLICATION_CREDENTIALS": self._write(f"{name}.json", json.dumps(content))}
                for name, content in files.items()}
        ways["metadata"] = {"GCE_METADATA_HOST": f"127.0.0.1:{self.port}"}
        return {f"gcs {name}": way for name, way in ways.items()}

    def _azure_ways(self):
        application = {"AZURE_AUTHORITY_HOST": self.endpoint + "/", "AZURE_TENANT_ID": "t", "AZURE_CLIENT_ID": "c"}
        return {
            "azure client secret": {**application, "AZURE_CLIENT_SECRET": SECRET},
            "azure federated": {**application, "AZURE_FEDERATED_TOKEN_FILE": self.subject_file},
            "azure metadata": {"AZURE_POD_IDENTITY_AUTHORITY_HOST": self.endpoint, "AZURE_CLIENT_ID": "c"},
            "azure app service": {"IDENTITY_ENDPOINT": f"{self.endpoint}/msi/token", "IDENTITY_HEADER": SECRET,
                                  "AZURE_CLIENT_ID": "c"},
        }

    def answer(self, request):
        status = self.failures.pop(0) if self.failures else None
        if not status and request.path == "/subject" and request.headers.get("metadata") == "True":
            return as_json({"value": SUBJECT})
        if status or not self._is_in_order(request, dict(parse_qsl(request.body.decode()))):
            reply = as_json({"error": "invalid_grant", "error_description": "Not so.\r\nTrace ID: 1"}, status or 400)
        else:
            reply = as_json(self._issue(request))
        reply.headers["date"] = formatdate(time.time() + self.skew, usegmt=True)
        return reply

    def _issue(self, request):
        token, end = f"token-{secrets.token_hex(8)}", time.time() + self.lifetime
        self.issued.append(token)
        self._good_until[token] = end
        if request.path.endswith(":generateAccessToken"):
            return {"accessToken": token, "expireTime": time.strftime("%FT%TZ", time.gmtime(end))}
        if request.path == "/msi/token":
            return {"access_token": token, "expires_on": str(int(end))}
        return {"access_token": token, "expires_in": str(self.lifetime) if "oauth2" in request.path else self.lifetime}

    def _is_in_order(self, request, form):
        identity = {"resource": AZURE_RESOURCE, "client_id": "c"}
        match request.method, request.path, form.get("grant_type", "").rpartition(":")[2]:
            case "GET", "/computeMetadata/v1/instance/service-accounts/default/token", _:
                return request.headers.get("metadata-flavor") == "Google"
            case "POST", "/token", "jwt-bearer":
                return self._is_signed(form["assertion"])
            case "POST", "/token", "refresh_token":
                return (form["client_id"], form["client_secret"], form["refresh_token"]) == ("c", "s", SECRET)
            case "POST", "/token", "token-exchange":
                wanted = {"subject_token": self.subject_file.read_text().strip(), "audience": "//iam/pool",
                          "scope": CLOUD_PLATFORM, "subject_token_type": "jwt"}
                return wanted.items() <= form.items()
            case "POST", "/a@b:generateAccessToken", _:
                caller = request.headers["authorization"].removeprefix("Bearer ")
                # The caller's own token opens no bucket.
                return self._good_until.pop(caller, None) and json.loads(request.body)["scope"] == [STORAGE]
            case "POST", "/t/oauth2/v2.0/token", "client_credentials":
                is_vouched_for = (form.get("client_assertion") == self.subject_file.read_text().strip()
                                  and form["client_assertion_type"].endswith(":jwt-bearer"))
                return (form["client_id"] == "c" and form["scope"] == AZURE_RESOURCE + ".default"
                        and (is_vouched_for or form.get("client_secret") == SECRET))
            case "GET", "/metadata/identity/oauth2/token", _:
                return request.headers.get("metadata") == "true" and identity.items() <= request.query.items()
            case "GET", "/msi/token", _:
                return request.headers.get("x-identity-header") == SECRET and identity.items() <= request.query.items()
        return False

    def _is_signed(self, assertion):
        signed, _, signature = assertion.rpartition(".")
        header, claims = (json.loads(_decode(part)) for part in signed.split("."))
        stored = self._directory / "signature"
        stored.write_bytes(_decode(signature))
        verify = ["openssl", "dgst", "-sha256", "-prverify", self._key_file, "-signature", stored]
        return (run(*verify, self._write("signed", signed), expect=None).returncode == 0 and "=" not in assertion
                and header == {"alg": "RS256", "typ": "JWT", "kid": "k1"}
                and (claims["iss"], claims["scope"], claims["aud"]) == ("a@b", STORAGE, f"{self.endpoint}/token")
                and abs(claims["iat"] - time.time() - self.skew) < 300 and claims["exp"] - claims["iat"] <= 3600)

"""AWS KMS on loopback, with wrapped keys of the real one's size.

WAL-G cannot be given an endpoint. So this is its proxy too, and answers inside the tunnel that it asks for.
"""

import base64
import json
import secrets
import socket
import ssl
import threading

from support.fault_proxy import LoopbackServer, Response
from support.processes import run

REGION = "eu-north-1"
BLOB_SIZE = 184


def refusal(name, status=400):
    return Response(status, json.dumps({"__type": name, "message": "the mock says no"}).encode())


class Kms(LoopbackServer):
    """`refusals` maps "Encrypt" or "Decrypt" to the Response that they get instead."""

    def __init__(self, access_key="AKIAKMSTEST", secret_key="hunter2-of-kms", tls=None):
        self.access_key, self.secret_key = access_key, secret_key
        self.names = {"alias/one": "1111", "1111": "1111", "alias/two": "2222"}
        self.wrapped = {}
        self.refusals = {}
        self.unknown = refusal("InvalidCiphertextException")
        self.blob_size = BLOB_SIZE
        super().__init__(tls)

    @property
    def env(self):
        return {
            "WALG_CSE_KMS_ID": "alias/one",
            "WALG_CSE_KMS_REGION": REGION,
            "AWS_ENDPOINT_URL_KMS": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
        }

    def calls(self, operation):
        return sum(request.headers["x-amz-target"].endswith(operation) for request in self.seen())

    def answer(self, request):
        operation = request.headers["x-amz-target"].removeprefix("TrentService.")
        if request.credential[2:] != [REGION, "kms"] or not request.is_signed_with(self.secret_key):
            return refusal("InvalidSignatureException")
        if operation in self.refusals:
            return self.refusals[operation]
        asked = json.loads(request.body)
        if operation == "Encrypt":
            if asked["KeyId"] not in self.names:
                return refusal("NotFoundException")
            blob = base64.b64encode(secrets.token_bytes(self.blob_size)).decode()
            arn = f"arn:aws:kms:{REGION}:123456789012:key/{self.names[asked['KeyId']]}"
            self.wrapped[blob] = {"Plaintext": asked["Plaintext"], "KeyId": arn}
            return Response(200, json.dumps({"CiphertextBlob": blob, "KeyId": arn}).encode())
        known = self.wrapped.get(asked["CiphertextBlob"])
        return Response(200, json.dumps(known).encode()) if known else self.unknown


class Tunnel(LoopbackServer):
    """A proxy that connects nowhere: it takes a CONNECT, and then speaks TLS as KMS would."""

    def __init__(self, kms, folder):
        self.answer = kms.answer
        self.certificate = folder / "kms.pem"
        host, key = f"kms.{REGION}.amazonaws.com", folder / "kms.key"
        run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2",
            "-subj", f"/CN={host}", "-addext", f"subjectAltName=DNS:{host}", "-keyout", key, "-out", self.certificate)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(self.certificate, key)
        super().__init__()
        self._entrance = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def env(self):
        proxy = f"http://127.0.0.1:{self._entrance.getsockname()[1]}"
        return {"HTTPS_PROXY": proxy, "AWS_CA_BUNDLE": str(self.certificate)}

    def _accept(self):
        while True:
            try:
                connection, address = self._entrance.accept()
            except OSError:
                return
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            secured = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
            self._listener.process_request(secured, address)

    def close(self):
        self._entrance.shutdown(socket.SHUT_RDWR)
        self._entrance.close()
        super().close()

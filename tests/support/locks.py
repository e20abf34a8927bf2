"""Buckets with Object Lock, and keys that may do only some things in them."""

import base64
import hashlib
import hmac
import http.client
import json
import time
from contextlib import closing
from datetime import datetime
from urllib.parse import urlencode
from xml.etree import ElementTree


def make_lockable(archive):
    """Gives the empty S3Archive a bucket with Object Lock."""
    archive.destroy()
    archive.minio.request("PUT", f"/{archive.bucket}", headers={"x-amz-bucket-object-lock-enabled": "true"})
    archive.is_lockable = True
    return archive


def lock_by_default(archive, days):
    rule = f"<Rule><DefaultRetention><Mode>GOVERNANCE</Mode><Days>{days}</Days></DefaultRetention></Rule>"
    body = f"<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled>{rule}</ObjectLockConfiguration>"
    md5 = base64.b64encode(hashlib.md5(body.encode()).digest()).decode()
    archive.minio.request("PUT", f"/{archive.bucket}", {"object-lock": ""}, body.encode(), {"content-md5": md5})


def lock_of(archive, key):
    """(mode, the time at which it ends), or (None, 0)."""
    path = f"/{archive.bucket}/{archive.prefix}/{key}"
    reply = ElementTree.fromstring(archive.minio.request("GET", path, {"retention": ""}, expect=(200, 400, 404))[1])
    assert reply.findtext("{*}Code") in (None, "NoSuchObjectLockConfiguration"), key
    until = reply.findtext("{*}RetainUntilDate")
    return reply.findtext("{*}Mode"), datetime.fromisoformat(until[:19] + "+00:00").timestamp() if until else 0


def days_locked(archive, key):
    return max(round((lock_of(archive, key)[1] - time.time()) / 86400), 0)


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def keys_for(minio, policy):
    """Temporary keys from MinIO's STS, which may do only what the policy allows."""
    body = urlencode({"Action": "AssumeRole", "Version": "2011-06-15", "Policy": json.dumps(policy)})
    now, host = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), f"127.0.0.1:{minio.port}"
    canonical = f"POST\n/\n\nhost:{host}\nx-amz-date:{now}\n\nhost;x-amz-date\n{sha256(body)}"
    scope, signature = f"{now[:8]}/{minio.region}/sts/aws4_request", f"AWS4{minio.secret_key}".encode()
    for message in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{sha256(canonical)}"]:
        signature = hmac.digest(signature, message.encode(), "sha256")
    headers = {"x-amz-date": now, "content-type": "application/x-www-form-urlencoded",
               "authorization": f"AWS4-HMAC-SHA256 Credential={minio.access_key}/{scope}, "
                                f"SignedHeaders=host;x-amz-date, Signature={signature.hex()}"}
    with closing(http.client.HTTPConnection(host)) as connection:
        connection.request("POST", "/", body, headers)
        reply = connection.getresponse().read()
    names = {"AWS_ACCESS_KEY_ID": "AccessKeyId", "AWS_SECRET_ACCESS_KEY": "SecretAccessKey",
             "AWS_SESSION_TOKEN": "SessionToken"}
    keys = {name: ElementTree.fromstring(reply).findtext(f".//{{*}}{tag}") for name, tag in names.items()}
    assert all(keys.values()), reply
    return keys


def keys_denied(archive, action, keys="*"):
    """Temporary keys that may do everything in the archive but this."""
    bucket = f"arn:aws:s3:::{archive.bucket}"
    return keys_for(archive.minio, {"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Action": "s3:*", "Resource": [bucket, f"{bucket}/*"]},
        {"Effect": "Deny", "Action": action, "Resource": f"{bucket}/{archive.prefix}/{keys}"}]})


def through_profile(walc, keys, name):
    """A Runner that finds the keys in a credentials file, which makes them the host's to renew."""
    path = walc.cwd / f"{name}.credentials"
    path.write_text("[default]\n" + "".join(f"{variable.lower()} = {value}\n" for variable, value in keys.items()))
    return walc.with_env(**dict.fromkeys(keys), AWS_SHARED_CREDENTIALS_FILE=str(path))

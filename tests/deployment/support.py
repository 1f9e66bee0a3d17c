"""What the deployment tests share."""

import os
import shutil
import subprocess
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sandbox.embedded.ports import is_free
from sandbox.running.roles import ALL_ROLES
from tests.harness import System, wait_until

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
ORDERS_URL, PAYMENTS_URL = "SECKILL_ORDERS_DATABASE_URL", "SECKILL_PAYMENTS_DATABASE_URL"
BROKER_URL = "SECKILL_BROKER_URL"


def debian_program(path, package):
    """Skips the test if the program is absent. Installing a server's package would start a system service."""
    found = shutil.which(path, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    if not found:
        pytest.skip(f"needs Debian's {package} package")
    return Path(found)


def edited(path, replacements):
    """A file of deploy/ with the values that a user would change. Each must be in it."""
    text = path.read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


@contextmanager
def listening(process, port):
    try:
        process.start()
        process.wait_until(lambda: not is_free(port))
        yield
    finally:
        process.stop()


@contextmanager
def deployed(servers, env=None, *, name="seckill", roles=ALL_ROLES, **options):
    """The product on these servers, neither set up nor started."""
    system = System(servers, name, servers.environment(name) | (env or {}), roles=roles, **options)
    try:
        with closing(system.api):
            yield system
    except Exception as failure:
        for name, tail in system.log_tails():
            failure.add_note(f"--- {name} ---\n{tail}")
        raise
    finally:
        system.stack.kill()


def wait_until_settled(system):
    unfinished = """
        SELECT (SELECT count(*) FROM orders WHERE finished_at IS NULL)
            + (SELECT count(*) FROM local_message WHERE status NOT IN (2, 3))
    """
    wait_until(lambda: system.value("orders", unfinished) == 0, timeout=120, interval=0.2)


def hold_small_sale(system):
    """Takes an order down each path, and so uses every queue. Needs a short close delay."""
    system.put_item(stock=3)
    system.top_up("ann", "20.00")
    kept, refunded, declined = (system.place(user)["orderSn"] for user in ("ann", "ann", "nobody"))
    system.wait_for_status(kept, "paid")
    system.wait_for_status(refunded, "paid")
    system.api.post(f"/api/orders/{refunded}/refund", json={"restock": True}).raise_for_status()
    system.wait_for_status(refunded, "refunded")
    system.wait_for_status(declined, "closed")
    assert (system.item()["stock"], system.item()["sold"], system.balance("ann")) == (2, 1, "10.00")
    system.assert_balanced()


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


class Authority:
    """A new certificate authority in `folder`, and the certificate it gave to the host "localhost"."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.ca, self.certificate, self.key = folder / "ca.pem", folder / "server.pem", folder / "server.key"
        ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
        pem = serialization.Encoding.PEM

        def issue(name, subject_key, *extensions):
            builder = x509.CertificateBuilder(
                issuer_name=x509.Name.from_rfc4514_string("CN=Test CA"),
                subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
                public_key=subject_key.public_key(),
                serial_number=x509.random_serial_number(),
                not_valid_before=datetime.now(UTC) - timedelta(days=1),
                not_valid_after=datetime.now(UTC) + timedelta(days=1),
            )
            identifiers = (
                x509.SubjectKeyIdentifier.from_public_key(subject_key.public_key()),
                x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
            )
            for extension in (*extensions, *identifiers):
                builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
            return builder.sign(ca_key, hashes.SHA256()).public_bytes(pem)

        signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.ca.write_bytes(issue("Test CA", ca_key, x509.BasicConstraints(True, None), signs_certificates))
        self.certificate.write_bytes(issue("localhost", key, x509.SubjectAlternativeName([x509.DNSName("localhost")])))
        self.key.touch(mode=0o600)
        self.key.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))

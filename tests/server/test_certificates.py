"""The webhooks' shared authority, and client certificates for kube-scheduler's calls."""

import base64
import ssl
from datetime import UTC, datetime, timedelta
from http.client import HTTPException

import pytest
import yaml
from cryptography import x509

from extender.kube.resources import MUTATING_WEBHOOKS, SECRETS
from extender.sandbox.identities import Identities
from extender.sandbox.probes import request
from extender.server.listeners import Address, StartError, verbs_tls
from extender.values.objects import Key
from extender.webhooks.ca_bundle import REGISTRATION, SECRET
from extender.webhooks.certificates import AUTHORITY_LIFE, renewed
from tests.harness import pod, until


def trusted_bundle(cluster):
    return base64.b64decode(
        cluster.get(MUTATING_WEBHOOKS, REGISTRATION)["webhooks"][0]["clientConfig"]["caBundle"]
    )


def shakes_hands(port, tls):
    try:
        return bool(request(port, "/", tls=tls).status)
    except (OSError, HTTPException):
        return False


def test_replicas_share_one_authority_and_renew_it_before_it_ends(cluster):
    cluster.add_extender().start("--lease", "held-by-nobody")

    def all_trusted():
        tls = ssl.create_default_context(cadata=trusted_bundle(cluster).decode())
        return all(shakes_hands(each.webhook_port, tls) for each in cluster.extenders)

    assert all_trusted()
    (ageing,) = renewed([], datetime.now(UTC) - AUTHORITY_LIFE + timedelta(days=10))
    data = {"authority-0.pem": base64.b64encode(ageing.pem()).decode()}
    cluster.patch(SECRETS, Key("kube-system", SECRET), [{"op": "replace", "path": "/data", "value": data}])

    def successors():
        old, *new = x509.load_pem_x509_certificates(trusted_bundle(cluster))
        return old == ageing.certificate and new

    (successor,) = until(successors)
    assert successor.not_valid_after_utc > datetime.now(UTC) + AUTHORITY_LIFE / 2
    until(all_trusted)
    dry_run = "create", "--dry-run=server", "-oyaml", "-f-"
    until(
        lambda: (
            "hami-scheduler" in cluster.kubectl(*dry_run, stdin=yaml.safe_dump(pod("p", gpu=1)), check=False)
        )
    )


@pytest.fixture
def ours(tmp_path):
    return Identities(tmp_path)


def test_bind_answers_only_callers_with_a_certificate_from_the_authority(cluster, ours, tmp_path_factory):
    stranger = Identities(tmp_path_factory.mktemp("stranger"))
    extender, certificate = cluster.add_extender(), ours.certificate_file
    extender.start(
        *("--lease", "held-by-nobody", "--tls-cert", certificate, "--tls-key", ours.key_file),
        *("--client-ca", certificate),
    )

    def presenting(identity):
        tls = ssl.create_default_context(cafile=certificate)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if identity:
            tls.load_cert_chain(identity.certificate_file, identity.key_file)
        return tls

    call = {"PodNamespace": "n", "PodName": "p", "PodUID": "u", "Node": "a"}
    assert "does not lead" in request(extender.port, "/bind", call, presenting(ours)).text
    for tls in (presenting(None), presenting(stranger), None):
        assert not shakes_hands(extender.port, tls)


def test_an_address_off_loopback_needs_all_three_files(ours):
    anywhere, certificate, key = Address("0.0.0.0", 8080), ours.certificate_file, ours.key_file
    assert verbs_tls(anywhere, certificate, key, certificate).verify_mode == ssl.CERT_REQUIRED
    for files, complaint in (
        ((None, None, None), "must be a loopback address"),
        ((certificate, key, None), "must be given together"),
        ((certificate, key, key), "--client-ca: cannot use"),
        ((certificate, key.with_name("missing"), certificate), "--tls-key: cannot use"),
    ):
        with pytest.raises(StartError, match=complaint):
            verbs_tls(anywhere, *files)

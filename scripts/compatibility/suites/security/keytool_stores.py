"""Stores that keytool makes, in the broker, the Java client and corelog's commands."""

import shutil
from contextlib import closing

from compatibility.clients import driver
from compatibility.clients.kafka_tool import shows, tool
from compatibility.support.report import Report, eventually, expect, unused_name

from .checks import RECORDS, refused
from .keys import STORE_PASSWORD
from .site import Properties, Site

# Only JKS can give a key a password of its own.
KEY_PASSWORDS = {"JKS": "key-secret", "PKCS12": STORE_PASSWORD}


def run(site: Site, report: Report) -> None:
    for kind in KEY_PASSWORDS:
        stores = make(site, kind)
        with report.check(f"keytool: {kind} stores, and rules that name the user"):
            serve(site, stores)
        with report.check(f"keytool: {kind} passwords are neither described nor logged"):
            config = site.deployment.admin.properties(site.client(stores))
            where = f"--bootstrap-server {site.broker.address} --command-config {config}"
            described = tool("configs", *f"{where} --describe --all --broker 1".split())
            shows(described, "ssl.keystore.password=null")
            expect("whether one is shown", "-secret" in described + site.log(), False)
        with report.check(f"keytool: a {kind} store is renewed"):
            renew(site, stores, kind)
        with report.check(f"keytool: {kind} stores with wrong passwords"):
            wrong_passwords(site, stores)


def keytool(site: Site, kind: str, store: str, line: str, stdin: bytes = b"") -> bytes:
    options = f"-noprompt -storetype {kind} -keystore {store}.{kind} -storepass {STORE_PASSWORD}"
    return site.keys.call(f"keytool -J-XX:TieredStopAtLevel=1 {line} {options}", stdin=stdin)


def make(site: Site, kind: str) -> Properties:
    """As Kafka's manual has it: a request from keytool, which openssl signs."""
    own = f"-alias own -keypass {KEY_PASSWORDS[kind]}"
    keytool(site, kind, "keys", f"-genkeypair {own} -keyalg RSA -dname CN=Ada,OU=Data")
    request = keytool(site, kind, "keys", f"-certreq {own} -ext SAN=IP:127.0.0.1")
    sign = "openssl x509 -req -CA ca.pem -CAkey ca.key -copy_extensions copy"
    for store in "keys", "trust":
        keytool(site, kind, store, "-importcert -alias ca -file ca.pem")
    keytool(site, kind, "keys", f"-importcert {own}", site.keys.call(sign, stdin=request))
    stores = {"ssl.key.password": KEY_PASSWORDS[kind]}
    for role, store in ("keystore", "keys"), ("truststore", "trust"):
        values = {"location": site.path(f"{store}.{kind}"), "password": STORE_PASSWORD}
        stores |= {f"ssl.{role}.{key}": it for key, it in (values | {"type": kind}).items()}
    return stores


def serve(site: Site, stores: Properties) -> None:
    access = {
        "ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:^CN=(.*?),OU=Data$/$1/L,DEFAULT",
        "authorizer.enabled": "true",
        "super.users": "User:ada",
    }
    site.serve(stores | access)
    site.round_trip(stores)
    with closing(driver.java(site.broker.address, log_level="off")) as client:
        client.connect_with(site.client(stores))
        client.produce(unused_name(), RECORDS)


def renew(site: Site, stores: Properties, kind: str) -> None:
    """The new certificate signs itself, and its store is also the client's trust store."""
    own = f"-alias own -keypass {KEY_PASSWORDS[kind]}"
    keytool(site, kind, "next", f"-genkeypair {own} -keyalg EC -dname CN=localhost")
    served = site.path(f"served.{kind}")
    shutil.copy(stores["ssl.keystore.location"], served)
    site.serve(stores | {"ssl.keystore.location": served})
    trusting = stores | {"ssl.truststore.location": site.path(f"next.{kind}")}
    with refused("not from a trusted authority"):
        site.round_trip(trusting)
    shutil.copy(site.path(f"next.{kind}"), served)
    eventually("whether it is renewed", lambda: f"renewed {served}" in site.log(), True)
    site.round_trip(trusting)


def wrong_passwords(site: Site, stores: Properties) -> None:
    keys = ["ssl.keystore.password", "ssl.truststore.password"]
    if stores["ssl.key.password"] != STORE_PASSWORD:
        keys.append("ssl.key.password")
    for key in keys:
        wrong, advice = stores | {key: "wrong-secret"}, f"password is wrong or missing; .*{key}"
        refusal = site.refusal(wrong | {"ssl.client.auth": "required"})
        shows(refusal, advice)
        expect("whether a password is shown", "-secret" in refusal, False)
        with refused(advice):
            site.round_trip(wrong)

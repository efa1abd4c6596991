"""Certificates, keys and revocation lists as the usual openssl commands make them."""

import re
import shutil

from compatibility.clients.kafka_tool import shows
from compatibility.support.report import Report, eventually, expect

from .checks import refused
from .keys import STORE_PASSWORD
from .site import Properties, Site

CIPHERS = ["-v2 aes256", "-v2 des3", "-v1 PBE-SHA1-3DES"]
AUTHORITY = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=2\n"


def run(site: Site, report: Report) -> None:
    with report.check("openssl: a plain `req -x509`, with its encrypted key, as its own authority"):
        self_signed(site)
    with report.check("openssl: a client of version 1 is told the command, which works"):
        version_1(site)
    for cipher in CIPHERS:
        with report.check(f"openssl: a key that is encrypted with {cipher}"):
            encrypted_key(site, cipher)
    with report.check("openssl: a key in the old encrypted format"):
        old = f"-aes256 -passout pass:{STORE_PASSWORD}"
        site.keys.call(f"openssl ec -in broker.key {old} -out old.key")
        settings = site.pem("broker") | {"corelog.tls.key": site.path("old.key")}
        shows(site.refusal(settings), "convert it with `openssl pkcs8 -topk8`")
    for options in "", "-legacy":
        with report.check(f"openssl: `pkcs12 -export {options}` for both stores"):
            pkcs12(site, options)
    with report.check("openssl: revocation lists"):
        revocation(site)


def self_signed(site: Site) -> None:
    files = f"-keyout own.key -out own.pem -passout pass:{STORE_PASSWORD}"
    site.keys.call(f"openssl req -x509 -newkey rsa:2048 {files} -subj /CN=localhost")
    password = {"ssl.key.password": STORE_PASSWORD}
    site.serve(site.pem("own") | site.asking("own.pem") | password)
    site.round_trip(site.trusting("own.pem") | site.showing("own") | password)
    with refused("give this end that very certificate"):
        site.round_trip(site.trusting())


def version_1(site: Site) -> None:
    keys = site.keys
    keys.call("openssl req -newkey rsa:2048 -noenc -keyout v1.key -out v1.csr -subj /CN=v1")
    keys.call("openssl x509 -req -in v1.csr -CA ca.pem -CAkey ca.key -out v1.pem")
    site.serve(site.pem("broker") | site.asking())
    # From 3.2 on, openssl makes version 3 by itself.
    if b"Version: 1" in keys.call("openssl x509 -in v1.pem -noout -text"):
        with refused("version 1.*`openssl x509 -req"):
            site.round_trip(site.trusting() | site.showing("v1"))
        eventually("whether the broker logs it", lambda: "version 1" in site.log(), True)
        command = re.findall("`(openssl x509 .*?)`", site.log())[0]
        keys.call("bash -c", command.replace("NAME", "v1").replace(".crt", ".pem"))
    site.round_trip(site.trusting() | site.showing("v1"))


def encrypted_key(site: Site, cipher: str) -> None:
    password = f"-passout pass:{STORE_PASSWORD}"
    site.keys.call(f"openssl pkcs8 -topk8 {cipher} {password} -in broker.key -out locked.key")
    both = site.keys.folder / "both.pem"
    both.write_text("".join((both.parent / it).read_text() for it in ["locked.key", "broker.pem"]))
    store = {"ssl.keystore.type": "PEM", "ssl.keystore.location": str(both)}

    refusal = site.refusal(store | {"ssl.key.password": "not-this"})
    shows(refusal, "password is wrong or missing; check ssl.key.password")
    expect("whether it shows the password", "not-this" in refusal, False)
    store["ssl.key.password"] = STORE_PASSWORD
    site.serve(store | site.asking())
    site.round_trip(store | site.trusting())


def pkcs12(site: Site, options: str) -> None:
    export = f"openssl pkcs12 -export {options} -passout pass:{STORE_PASSWORD}"
    site.keys.call(f"{export} -in broker.pem -inkey broker.key -certfile ca.pem -out keystore")
    site.keys.call(f"{export} -nokeys -in ca.pem -out truststore")
    stores: Properties = {}
    for kind in "keystore", "truststore":
        stores |= {f"ssl.{kind}.location": site.path(kind), f"ssl.{kind}.password": STORE_PASSWORD}
    site.serve(stores | {"ssl.client.auth": "required"})
    site.round_trip(stores)


def revocation(site: Site) -> None:
    keys, folder = site.keys, site.keys.folder
    keys.certify("leaver", "/CN=leaver")
    (folder / "index").touch()
    (folder / "number").write_text("01\n")
    (folder / "ca.cnf").write_text(AUTHORITY)
    authority = "openssl ca -config ca.cnf -cert ca.pem -keyfile ca.key"
    settings = site.pem("broker") | site.asking() | {"corelog.tls.crl": site.path("ca.crl")}

    keys.call(f"{authority} -gencrl -out ca.crl")
    shows(site.refusal(settings), "version 1.*`crlnumber`")
    (folder / "ca.cnf").write_text(AUTHORITY + "crlnumber=number\n")
    keys.call(f"{authority} -gencrl -out ca.crl")
    site.serve(settings)
    site.round_trip(site.trusting() | site.showing("leaver"))

    keys.call(f"{authority} -revoke leaver.pem")
    keys.call("openssl crl -outform DER -out next.crl", stdin=keys.call(f"{authority} -gencrl"))
    shutil.move(folder / "next.crl", folder / "ca.crl")
    eventually("whether the list is renewed", lambda: "renewed" in site.log(), True)
    with refused("has been revoked"):
        site.round_trip(site.trusting() | site.showing("leaver"))
    site.round_trip(site.trusting() | site.showing("broker"))

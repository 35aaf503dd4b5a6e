"""Listing and downloading from indexes on loopback, under pip's settings."""

import json
import os
import ssl
import subprocess
import sys

import pytest

from edgebuild.core.cache import Cache
from edgebuild.core.errors import DownloadError, InputError
from edgebuild.targets.named import named_target
from edgebuild.wheels.pip_settings import read_pip_settings
from edgebuild.wheels.wheelhouse import Wheelhouse
from tests.support.cli import edgebuild
from tests.support.indexes import forget_pip_settings, link, publish, serving, sha256
from tests.support.parts import call, need

CLOSED_PORT = "http://127.0.0.1:9"


@pytest.fixture
def index(tmp_path, monkeypatch):
    forget_pip_settings(monkeypatch)
    monkeypatch.setenv("PIP_INDEX_URL", CLOSED_PORT)
    monkeypatch.setattr("time.sleep", lambda _: None)
    publish(tmp_path / "index", "lib", "1")
    return tmp_path / "index"


def wheelhouse(*, offline=False):
    return Wheelhouse.of(named_target("orin-jp6.2"), Cache.default(offline=offline))


def versions(address=None, **options):
    return [file.version for file in wheelhouse(**options).listing("lib", address)]


def code_of(function, *arguments, **options):
    with pytest.raises(DownloadError) as failure:
        function(*arguments, **options)
    return failure.value.findings[0].code


def test_a_listing_has_what_suits_the_target_newest_first(index):
    best = publish(index, "lib", "10+cu126.sm87", tag="cp310-cp310-manylinux_2_35_aarch64", requires_python=">=3.10.4")
    publish(index, "lib", "10+cu126.sm87")
    publish(index, "lib", "2", tag="cp38-abi3-manylinux2014_aarch64")
    publish(index, "lib", "3", tag="cp310-cp310-manylinux_2_36_aarch64")
    publish(index, "lib", "4", tag="cp310-cp310-linux_x86_64")
    publish(index, "lib", "5", tag="cp311-cp311-linux_aarch64")
    publish(index, "lib", "6", requires_python=">=3.11")
    publish(index, "lib", "7", yanked="broken")
    with serving(index) as server:
        for address in (server.url, index.as_uri(), str(index), "index"):
            assert versions(address) == ["10+cu126.sm87", "10+cu126.sm87", "2", "1"]
            assert wheelhouse().listing("absent", address) == []
            first = wheelhouse().listing("LIB", address)[0]
            assert (first.filename, first.sha256, first.requires_python) == (best.name, sha256(best), ">=3.10.4")
            assert wheelhouse().download(first, address).path.read_bytes() == best.read_bytes()


def test_a_json_page_and_an_html_page_with_a_base(index):
    page, wheel = index / "other/lib/index.html", "lib-1-py3-none-any.whl"
    page.parent.mkdir(parents=True)
    files = [{"url": f"/lib/{wheel}", "hashes": {}}, {"url": "lib-2-py3-none-any.whl", "yanked": "broken"}]
    with serving(index) as server:
        for text in (json.dumps({"files": files}), f'<base href="/lib/"><a href="#top"></a><a href="{wheel}"></a>'):
            page.write_text(text)
            assert [file.url for file in wheelhouse().listing("lib", f"{server.url}/other")] == [
                f"{server.url}/lib/{wheel}"
            ]
        page.write_text('{"files": 3}')
        assert code_of(versions, f"{server.url}/other") == "download-failed"


def test_a_wheel_that_is_built_again_in_a_plain_folder_replaces_the_cached_one(tmp_path, index):
    for requires in (["first"], ["second"]):
        folder = publish(tmp_path / "flat", "lib", "1", requires).parent
        (folder / "index.html").unlink()
        [file] = wheelhouse(offline=True).listing("lib", str(folder))
        assert list(wheelhouse(offline=True).download(file, str(folder)).requires) == requires


def test_an_index_that_is_down_is_told_from_one_that_lacks_the_wheel(index):
    assert code_of(wheelhouse().obtain, "lib==2", str(index)) == "wheel-unavailable"
    for address in (CLOSED_PORT, str(index / "absent"), "http://[bad", None):
        assert code_of(wheelhouse().obtain, "lib", address) == "download-failed"


def test_hashes_are_verified(index):
    wheel = index / "lib/lib-1-py3-none-any.whl"
    with serving(index) as server:
        assert code_of(wheelhouse().obtain, "lib==1", server.url, sha256="0" * 64) == "wheel-unavailable"
        cached = wheelhouse().obtain("lib==1", server.url, sha256=sha256(wheel)).path
        cached.write_bytes(b"damaged")
        assert sha256(wheelhouse().obtain("lib==1", server.url).path) == sha256(wheel)
        cached.unlink()
        wheel.write_bytes(wheel.read_bytes() + b"\0")
        for address in (server.url, str(index)):
            assert code_of(wheelhouse().obtain, "lib", address) == "download-hash"


def test_an_sdist_is_cached_until_clean(index, monkeypatch):
    (archive := index / "lib/lib-1.0.tar.gz").write_bytes(b"source")
    link(archive)
    monkeypatch.setenv("PIP_INDEX_URL", index.as_uri())
    assert code_of(wheelhouse(offline=True).sdist, "lib", "1", sha256(archive)) == "offline"
    assert code_of(wheelhouse().sdist, "lib", "1", "0" * 64) == "wheel-unavailable"
    path = wheelhouse().sdist("Lib", "1", sha256(archive))
    assert (path.read_bytes(), wheelhouse(offline=True).sdist("lib", "1", sha256(archive))) == (b"source", path)
    edgebuild("clean")
    assert not any(path.parent.glob("*"))


@pytest.mark.parametrize("is_deleted", [False, True])
def test_offline_a_wheel_stays_withdrawn_until_the_index_offers_it_again(index, is_deleted):
    page = index / "lib/index.html"
    without = page.read_text()
    newer = publish(index, "lib", "2")
    whole = page.read_text()
    with serving(index) as server:
        for version in "12":
            wheelhouse().obtain(f"lib=={version}", server.url)
        page.write_text(without)
        if not is_deleted:
            link(newer, yanked="")
        assert versions(server.url) == versions(server.url, offline=True) == ["1"]
        assert wheelhouse(offline=True).obtain("lib", server.url).version == "1"
        page.write_text(whole)
        assert versions(server.url) == versions(server.url, offline=True) == ["2", "1"]


def test_offline_the_cache_answers_and_stray_files_are_passed_over(index):
    publish(index, "lib", "2")
    with serving(index) as server:
        cached = wheelhouse().obtain("lib==1", server.url).path
    for stray in ("pip (copy).whl", "lib (copy).whl", "lib-3 (copy).whl", "lib-3-py3-none-any.whl", "lib-\udcff.whl"):
        cached.with_name(stray).write_bytes(cached.read_bytes())
    cached.with_name("lib-3 (copy).sha256").write_text(sha256(cached))
    assert versions(server.url, offline=True) == ["1"]
    assert wheelhouse().obtain("lib", server.url).path == cached
    assert code_of(wheelhouse(offline=True).obtain, "lib==2", server.url) == "offline"
    assert code_of(wheelhouse(offline=True).obtain, "lib") == "offline"


@pytest.mark.parametrize(
    ("address", "folder"),
    [(None, "aarch64-py3.10-910f8365"), ("https://me:secret@127.0.0.1:9/simple", "aarch64-py3.10-1e8427dd")],
)
def test_the_folders_of_the_first_release_are_read(address, folder, index):
    wheel = index / "lib/lib-1-py3-none-any.whl"
    cached = Cache.default().folder("wheels") / folder / wheel.name
    cached.parent.mkdir()
    cached.with_suffix(".sha256").write_text(sha256(wheel))
    wheel.rename(cached)
    assert wheelhouse(offline=True).obtain("lib", address).path == cached


def test_credentials_go_to_their_own_host_and_nowhere_else(index, tmp_path):
    with serving(index, login="me:s@cret") as private, serving(index) as public:
        publish(index, "lib", "2")
        page = f'<a href="{private.url}/lib/lib-1-py3-none-any.whl?sign=cret"></a>'
        (index / "lib/index.html").write_text(f'{page}<a href="{public.url}/lib/lib-2-py3-none-any.whl"></a>')
        address = private.url.replace("//", "//me:s%40cret@")
        house = wheelhouse()
        files = house.listing("lib", address)
        assert [house.download(file, address).version for file in files] == ["2", "1"]
        assert [authorization for _, authorization in public.requests] == [None]
        assert versions(private.url, offline=True) == ["2", "1"]
        shown = [repr(files)]
        for wrong in (address, address.replace("me:", "you:"), "http://me:s%40cret@127.0.0.1:9"):
            with pytest.raises(DownloadError) as failure:
                wheelhouse().obtain("lib==3", wrong)
            shown += [repr(failure.value.findings), repr(failure.value.__cause__)]
    assert "cret" not in "".join(shown)
    for path in (tmp_path / "cache").rglob("*"):
        assert "cret" not in path.name
        assert path.is_dir() or b"cret" not in path.read_bytes()


def test_credentials_from_netrc_and_from_a_keyring_program(index, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret\n")
    (tmp_path / "keyring").write_text('#!/bin/sh\n[ "$1 $3" = "get me" ] && echo secret\n')
    (tmp_path / "keyring").chmod(0o755)
    with serving(index, login="me:secret") as server:
        assert code_of(versions, server.url) == "download-refused"
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        monkeypatch.setenv("PIP_KEYRING_PROVIDER", "subprocess")
        assert versions(server.url.replace("//", "//me@")) == ["1"]
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        assert versions(server.url) == ["1"]


def test_all_of_pips_sources_answer_but_none_beside_a_named_index(index, tmp_path, monkeypatch):
    publish(tmp_path / "extra", "lib", "2")
    found = publish(tmp_path / "links", "lib", "3")
    (found.parent / "index.html").unlink()
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index.as_uri()}\n{tmp_path.as_uri()}/extra")
    monkeypatch.setenv("PIP_FIND_LINKS", str(found.parent))
    assert versions() == ["3", "2", "1"]  # although the main index is down
    assert versions(str(index)) == ["1"]
    monkeypatch.setenv("PIP_NO_INDEX", "yes")
    assert versions() == ["3"]


def test_plain_http_needs_a_trusted_host_and_goes_through_the_proxy(index, monkeypatch):
    with serving(index) as proxy:
        monkeypatch.setenv("PIP_PROXY", proxy.url)
        monkeypatch.setenv("PIP_INDEX_URL", "http://index.invalid:8080")
        assert (code_of(versions), proxy.requests) == ("download-refused", [])
        monkeypatch.setenv("PIP_TRUSTED_HOST", "index.invalid")
        assert wheelhouse().obtain("lib").version == "1"
        assert [path for path, _ in proxy.requests] == [
            "http://index.invalid:8080/lib/",
            "http://index.invalid:8080/lib/lib-1-py3-none-any.whl",
        ]


@pytest.mark.parametrize("trust", ["PIP_CERT", "SSL_CERT_FILE", "PIP_TRUSTED_HOST"])
def test_an_index_with_its_own_certificate_that_asks_for_the_clients(trust, index, tmp_path, monkeypatch):
    pem = tmp_path / "both.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", pem]
    call(need("openssl"), "req", "-x509", *key, "-subj", "/CN=i", "-addext", "subjectAltName=IP:127.0.0.1", "-out", pem)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    tls.load_cert_chain(pem)
    tls.verify_mode = ssl.CERT_REQUIRED
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    with serving(index, tls=tls) as server:
        monkeypatch.setenv("PIP_CLIENT_CERT", str(pem))
        assert code_of(versions, server.url) == "download-failed"
        monkeypatch.setenv(trust, "127.0.0.1" if trust == "PIP_TRUSTED_HOST" else str(pem))
        assert wheelhouse().obtain("lib", server.url).version == "1"
        monkeypatch.delenv("PIP_CLIENT_CERT")
        assert code_of(versions, server.url) == "download-failed"


def test_pips_files_and_variables_override_each_other_as_in_pip(index, tmp_path, monkeypatch):
    files = {
        "system/pip/pip.conf": "[global]\nindex-url = /a\nproxy = /a\nfind-links = /a\n[download]\ntrusted-host = a",
        ".pip/pip.conf": "[global]\nindex_url = /b\nproxy = /b\ntrusted-host = b",
        ".config/pip/pip.conf": "[global]\nindex-url = /c\nextra-index-url =\n  /d\n  /e",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    for name in ("PIP_CONFIG_FILE", "PIP_INDEX_URL", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    monkeypatch.setenv("PIP_FIND_LINKS", "/f /g")
    found = read_pip_settings()
    assert (found.indexes, found.proxy) == (("/c", "/d", "/e"), "/b")
    assert (found.find_links, found.trusted_hosts) == (("/f", "/g"), ("a",))
    (tmp_path / ".pip/pip.conf").write_text("index-url = https://me:secret@host")
    with pytest.raises(InputError, match="not a valid pip configuration") as failure:
        read_pip_settings()
    assert "secret" not in repr(failure.value.findings)


def test_nothing_slow_is_imported_before_an_index_on_the_network_is_listed():
    imports = "import sys, edgebuild.wheels.wheelhouse, edgebuild.targets.audit.gpu; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", imports], capture_output=True, text=True, check=True).stdout.split()
    assert {"requests", "urllib3", "elftools"}.isdisjoint(loaded)

import os

import pytest

from ckptcodec.storage.address import parse


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("HTTPS://me:secret@host:8/m-?????-of-00002?sig=secret", "https://host:8/m-?????-of-00002"),
        ("http://[::1]:8/m#secret", "http://[::1]:8/m"),
        ("http://host?user=a@b&sig=secret", "http://host/"),
        ("s3://bucket/m-?????-of-00002", "s3://bucket/m-?????-of-00002"),
        ("zip://a/m::https://host/a.zip?secret", "zip::https://host/a.zip!/a/m"),
    ],
)
def test_the_public_name_has_no_secret_and_means_the_same(url, public):
    assert os.fspath(parse(url)) == os.fspath(parse(public)) == public
    assert "secret" not in repr(parse(url))


@pytest.mark.parametrize(
    "url",
    [
        "simplecache::http://h/m?secret",
        "zip://secret",
        "s3://key:secret/more@b/m",
        "s3://b/m?sig=secret",
    ],
)
def test_a_url_whose_secrets_are_unclear_is_refused_without_being_repeated(url):
    with pytest.raises(ValueError, match=r"chains|storage_options") as caught:
        parse(url)
    assert "secret" not in str(caught.value)

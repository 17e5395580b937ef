"""Opening the files at a location with the reader that their content calls for."""

from __future__ import annotations

from ckptcodec.formats.bundle import reader as bundle_reader
from ckptcodec.formats.location import Location
from ckptcodec.formats.recognise import open_file
from ckptcodec.formats.stored import Contents
from ckptcodec.formats.v3 import reader as v3_reader
from ckptcodec.storage.source import OpenFiles


def read_contents(location: Location, owner: OpenFiles, *, verify: bool) -> Contents:
    files = [open_file(path, owner, verify=verify) for path in location.files]
    if len(files) == 1 and files[0].format == "bundle":
        return bundle_reader.read(files[0], owner, verify=verify)
    return v3_reader.read(files, verify=verify)

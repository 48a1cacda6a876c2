"""Zip files: one that holds a data file, and the one that a workbook is."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import pyarrow as pa

from scorer.errors import ScoreError, first_sentence, listing
from scorer.storage.places import Place

MAX_WHOLE_BYTES = 2**28  # This limits whatever cannot be read as a stream.
MAX_EXPANSION = 200  # A file beyond that size may be this many times its size in a zip.
ENCRYPTED_FLAG = 1


def too_large(path: Place, kind: str, remedy: str) -> ScoreError:
    limit = MAX_WHOLE_BYTES // 2**20
    return ScoreError(
        f"{path} is {kind}, which is read whole, and is over the limit of {limit} MiB; {remedy}."
    )


@contextmanager
def opened_zip(path: Place, file: pa.NativeFile) -> Iterator[ZipFile]:
    """Open a zip. Only stored and Deflate members are allowed, since their size can be bounded."""
    try:
        with ZipFile(file) as archive:
            for member in archive.infolist():
                is_usual = member.compress_type in (ZIP_STORED, ZIP_DEFLATED)
                if member.flag_bits & ENCRYPTED_FLAG or not is_usual:
                    raise ScoreError(
                        f"{path} is encrypted, or compressed by a method other than Deflate; "
                        "unzip it first."
                    )
            yield archive
    # Arrow raises ArrowInvalid when ZipFile seeks to before the start of a very short file.
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, pa.ArrowInvalid) as error:
        raise ScoreError(
            f"{path} cannot be unzipped ({first_sentence(error)}); check that it is complete, "
            "has no password, and is what its name says."
        ) from error


def only_member(path: Place, archive: ZipFile) -> ZipInfo:
    """Return the one file, apart from the hidden ones that macOS adds."""
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir()
        and not member.filename.startswith("__MACOSX/")
        and not member.filename.rpartition("/")[2].startswith(".")
    ]
    if len(members) != 1:
        names = f" ({listing([member.filename for member in members], 5)})" if members else ""
        raise ScoreError(f"{path} holds {len(members)} files{names}, not one; unzip it first.")
    [member] = members
    if member.file_size > max(MAX_WHOLE_BYTES, MAX_EXPANSION * member.compress_size):
        raise ScoreError(
            f"{path} expands more than {MAX_EXPANSION} times and is then over the limit of "
            f"{MAX_WHOLE_BYTES // 2**20} MiB; unzip it first if you trust it."
        )
    return member


@contextmanager
def unzipped(path: Place, file: pa.NativeFile) -> Iterator[IO[bytes]]:
    with opened_zip(path, file) as archive, archive.open(only_member(path, archive)) as stream:
        yield stream


def unzip_whole(path: Place) -> bytes:
    with path.open() as file, opened_zip(path, file) as archive:
        member = only_member(path, archive)
        if member.file_size > MAX_WHOLE_BYTES:
            raise too_large(path, f"a zip of {member.filename}", "unzip it first")
        with archive.open(member) as stream:
            return stream.read(member.file_size)

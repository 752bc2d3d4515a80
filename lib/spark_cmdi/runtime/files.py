"""Files on any Hadoop file system, seen from the driver.

Paths are strings as Spark takes them: nothing in them is percent-encoded. Local disks are reached directly, because
Hadoop starts a process for each file that it creates there, leaves checksum files, and cannot create exclusively.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from py4j.protocol import Py4JJavaError

from spark_cmdi.errors import InputError
from spark_cmdi.runtime.secrets import redact

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class Entry(NamedTuple):
    path: str
    size: int
    mtime: int  # milliseconds
    is_folder: bool

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


def literal(path: str) -> str:
    """`path` for Spark's readers, which would take its brackets and stars as a pattern."""
    escaped = re.sub(r"([\\*?\[\]{}])", r"\\\1", path)
    if escaped != path and ":" in re.sub(r"^[\w+.-]+:(//[^/]*|(?=/))", "", path):
        # Hadoop splits a pattern into names, and takes what comes before a colon in one of them for a scheme.
        raise InputError(
            redact(f"Spark cannot read {path}, which has both a colon and one of *?[]{{}}\\; drop either.")
        )
    return escaped


def _local_entry(path: str) -> Entry:
    status = os.stat(path) if os.path.exists(path) else os.lstat(path)
    return Entry(f"file:{path}", status.st_size, status.st_mtime_ns // 10**6, os.path.isdir(path))


def _local_children(path: str) -> Iterator[Entry]:
    """A file that goes after it was listed is left out, as Hadoop leaves it out."""
    try:
        paths = [os.path.join(path, name) for name in os.listdir(path)]
    except FileNotFoundError:
        return
    except NotADirectoryError:
        paths = [path]
    for child in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            yield _local_entry(child)


def _hadoop_entry(status: Any) -> Entry:
    return Entry(status.getPath().toString(), status.getLen(), status.getModificationTime(), status.isDirectory())


class Files:
    """The file systems that a session can reach, with its credentials. Without a session, the local disks."""

    def __init__(self, spark: "SparkSession | None") -> None:
        self._spark = cast(Any, spark)
        self._jvm: Any = spark and self._spark._jvm

    @cached_property
    def _conf(self) -> Any:
        return self._spark._jsparkSession.sessionState().newHadoopConf()

    @cached_property
    def _path(self) -> Any:
        return self._jvm.org.apache.hadoop.fs.Path

    def _open(self, path: str) -> tuple[Any, Any]:
        """Hadoop's file system and path."""
        try:
            location = self._path(path)
            return location.getFileSystem(self._conf), location
        except Exception as error:
            cause = error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error
            message = f"Cannot reach {path}: {cause}. Check the address, and that Spark has its connector and keys."
            raise InputError(redact(message)) from None

    def local(self, path: str) -> str | None:
        """The operating system's absolute path, or None on another file system."""
        if path.startswith("file:"):
            return os.path.abspath(re.sub(r"^file:(//(localhost)?(?=/))?", "", path))
        if re.match(r"[A-Za-z][\w+.-]*:/", path):
            return None
        default = self._conf.get("fs.defaultFS", "file:") if self._spark else "file:"
        return os.path.abspath(path) if default.startswith("file:") else None

    def qualify(self, path: str) -> str:
        """The absolute URI, without a final slash."""
        if not path:
            raise InputError("A path is empty; give a file or folder.")
        if local := self.local(path):
            return f"file:{local}"
        system, location = self._open(path)
        return system.makeQualified(location).toString()

    def canonical(self, path: str) -> str:
        """As `qualify`, with symbolic links followed, so that two names of one place are equal."""
        local = self.local(self.qualify(path))
        return f"file:{os.path.realpath(local)}" if local else self.qualify(path)

    def exists(self, path: str) -> bool:
        if local := self.local(path):
            return os.path.exists(local)
        system, location = self._open(path)
        return system.exists(location)

    def is_folder(self, path: str) -> bool:
        if local := self.local(path):
            return os.path.isdir(local)
        system, location = self._open(path)
        return system.isDirectory(location)

    def children(self, path: str) -> list[Entry]:
        """What a folder holds, by name; a file lists itself, and a missing path nothing.

        A path may go at any moment: another process may delete it, and an object store may drop an empty folder late.
        """
        if local := self.local(path):
            return sorted(_local_children(local))
        system, location = self._open(path)
        try:
            return sorted(map(_hadoop_entry, system.listStatus(location)))
        except Py4JJavaError as error:
            if error.java_exception.getClass().getName() != "java.io.FileNotFoundException":
                raise
            return []

    def walk(self, path: str) -> Iterator[Entry]:
        """Every file at or below `path`, by name."""
        for entry in self.children(path):
            yield from self.walk(entry.path) if entry.is_folder else [entry]

    def glob(self, pattern: str) -> list[Entry]:
        """The files and folders that match one of Hadoop's patterns; a path that exists matches only itself."""
        if self.exists(pattern) and (local := self.local(pattern)):
            return [_local_entry(local)]
        system, location = self._open(self.qualify(literal(pattern) if self.exists(pattern) else pattern))
        return sorted(map(_hadoop_entry, system.globStatus(location) or []))

    def read(self, path: str, limit: int | None = None, offset: int = 0) -> bytes:
        """A file's bytes from `offset` on, or the first `limit` of them.

        A model that was saved through Spark Connect has a folder of one part in place of each file.
        """
        try:
            return self._read(path, limit, offset)
        except (IsADirectoryError, Py4JJavaError):
            parts = [entry.path for entry in self.children(path) if entry.path.startswith(f"{path}/part-")]
            if len(parts) != 1:
                raise
            return self._read(parts[0], limit, offset)

    def _read(self, path: str, limit: int | None, offset: int) -> bytes:
        if local := self.local(path):
            with open(local, "rb") as file:
                file.seek(offset)
                return file.read(limit)
        system, location = self._open(path)
        stream = system.open(location)
        try:
            # Java's own classes are closed to py4j, so the stream is read by a library that Spark ships.
            size = system.getFileStatus(location).getLen() - offset
            if offset:
                stream.seek(offset)
            size = size if limit is None else min(size, limit)
            return bytes(self._jvm.org.apache.commons.io.IOUtils.toByteArray(stream, size))
        finally:
            stream.close()

    def write(self, path: str, data: bytes, *, exclusive: bool = False) -> None:
        """Write a file and the folders above it. If `exclusive`, an existing file raises FileExistsError."""
        if local := self.local(path):
            os.makedirs(os.path.dirname(local), exist_ok=True)
            with open(local, "xb" if exclusive else "wb") as file:
                file.write(data)
            return
        system, location = self._open(path)
        try:
            stream = system.create(location, not exclusive)
            try:
                stream.write(data)
            finally:
                stream.close()
        except Py4JJavaError:
            if exclusive and self.exists(path):
                raise FileExistsError(path) from None
            raise

    def mkdirs(self, path: str) -> None:
        if local := self.local(path):
            os.makedirs(local, exist_ok=True)
        else:
            system, location = self._open(path)
            system.mkdirs(location)

    def rename(self, source: str, target: str) -> None:
        """Move to a `target` that does not exist, in a folder that does. Object stores copy, then delete."""
        if (old := self.local(source)) and (new := self.local(target)):
            shutil.move(old, new)
            return
        system, location = self._open(source)
        if not system.rename(location, self._path(target)):
            raise OSError(f"Could not move {source} to {target}.")

    def copy(self, source: str, target: str) -> None:
        """Copy a file or folder to a `target` that does not exist, on any file system."""
        if (old := self.local(source)) and (new := self.local(target)):
            Path(new).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if os.path.isdir(old) else shutil.copyfile)(old, new)
            return
        ends: list[Any] = []
        for path in (source, target):
            system, location = self._open(self.qualify(path))
            ends += [system.getRaw() if self.local(path) else system, location]
        self._jvm.org.apache.hadoop.fs.FileUtil.copy(*ends, False, self._conf)

    def delete(self, path: str) -> None:
        """Remove a file or a whole folder, if it is there."""
        if local := self.local(path):
            with suppress(FileNotFoundError, NotADirectoryError):
                (shutil.rmtree if os.path.isdir(local) and not os.path.islink(local) else os.unlink)(local)
        else:
            system, location = self._open(path)
            system.delete(location, True)

    def delete_if_empty(self, path: str) -> None:
        """Remove a folder, unless anything is in it or arrives meanwhile."""
        with suppress(OSError, Py4JJavaError):
            if local := self.local(path):
                os.rmdir(local)
            else:
                system, location = self._open(path)
                system.delete(location, False)

"""UIDs that are new at every export, and still tell which run and state they were made for.

Each is a UUID of version 8 (free form) under the root 2.25 of PS3.5 B.2. Of its 122 free bits, 48 are random,
26 are a checksum of those, and 48 hold the state, masked by a hash of the random bits and the run.
So an export writes nothing into its run, and a copy of the run knows the same UIDs.
"""

import hashlib
import json
import re
import secrets

from organmotion.runs.record import RunRecord

REFERENCE = -1
EVERY_STATE = -2
"""For what the states share: the study, and the frame of reference if there is only one."""
_MOST_STATES = 2**20
_CHECK_BITS, _STATE_BITS = 26, 48


def run_key(record: RunRecord) -> bytes:
    """The same for runs with the same motion, whatever dose they were given."""
    inputs = {role: digest for role, digest in record.inputs.items() if role != "dose"}
    settings = json.loads(json.dumps(record.settings))  # as in run.json, where numbers as keys sort as text
    return hashlib.sha256(json.dumps([record.kind, inputs, settings], sort_keys=True).encode()).digest()


def new_uid(key: bytes, state: int) -> str:
    salt = secrets.randbits(48)
    rest = _hash(b"", salt, _CHECK_BITS) << _STATE_BITS | _hash(key, salt, _STATE_BITS) ^ (state - EVERY_STATE)
    return f"2.25.{salt << 80 | 8 << 76 | rest >> 62 << 64 | 2 << 62 | rest % 2**62}"


def is_exported(uid: str) -> bool:
    """Whether OrganMotion made this UID, for whichever run."""
    salt, rest = _parts(uid)
    return rest >> _STATE_BITS == _hash(b"", salt, _CHECK_BITS)


def state_of(uid: str, key: bytes) -> int | None:
    """A state's number, REFERENCE or EVERY_STATE; None if the UID was not made for this run."""
    salt, rest = _parts(uid)
    code = rest % 2**_STATE_BITS ^ _hash(key, salt, _STATE_BITS)
    return code + EVERY_STATE if is_exported(uid) and code < _MOST_STATES else None


def _parts(uid: str) -> tuple[int, int]:
    number = int(uid[5:]) % 2**128 if re.fullmatch(r"2\.25\.[0-9]{1,39}", uid) else 0
    return number >> 80, (number >> 64) % 2**12 << 62 | number % 2**62


def _hash(key: bytes, salt: int, bits: int) -> int:
    return int.from_bytes(hashlib.sha256(key + salt.to_bytes(6)).digest()) % 2**bits

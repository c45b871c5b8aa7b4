"""An event that may quote the user's sensitive dataset, and so is saved encrypted."""

import contextlib
import hashlib
from typing import Any, Literal

from dpaudit.errors import UsageError
from dpaudit.events.event import Event
from dpaudit.serialization.migrations.sealed_values import decrypt_hmac_shake

# Padding to a multiple of this size hides the length of the keys and values in the plaintext.
_BLOCK_BYTES = 1024
_TAG_BYTES = 16


class Sealed(Event, frozen=True, tag="sealed"):
    """An encrypted event or list of edits, whose key is derived from the `around` dataset."""

    outline: str
    """A description that holds no value from the dataset."""
    tag: str
    content: str
    cipher: Literal["aes-siv", "hmac-shake"] = "hmac-shake"
    """The default is the cipher of result formats 1 to 3, which do not have this field."""

    def __str__(self) -> str:
        return self.outline

    @classmethod
    def encrypt(cls, outline: str, plaintext: bytes, key: bytes) -> Sealed:
        """Encrypt `plaintext` deterministically, so that a seeded audit is reproducible."""
        padded = plaintext.ljust(-(-len(plaintext) // _BLOCK_BYTES) * _BLOCK_BYTES)
        encrypted = _make_cipher(key).encrypt(padded, None)
        return cls(outline, encrypted[:_TAG_BYTES].hex(), encrypted[_TAG_BYTES:].hex(), "aes-siv")

    def decrypt(self, key: bytes) -> bytes:
        """Return the padded plaintext. Raises UsageError if `key` does not authenticate it."""
        from cryptography.exceptions import InvalidTag

        with contextlib.suppress(InvalidTag, ValueError):
            tag, content = bytes.fromhex(self.tag), bytes.fromhex(self.content)
            if self.cipher == "hmac-shake":
                return decrypt_hmac_shake(tag, content, key)
            return bytes(_make_cipher(key).decrypt(tag + content, None))
        raise UsageError("has an event that this `around` does not open")


def _make_cipher(key: bytes) -> Any:
    # Imported late, since only audits with `around` need it.
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    return AESSIV(hashlib.sha512(key).digest())

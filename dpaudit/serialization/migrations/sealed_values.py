"""Decrypts the sealed events and edits in results of formats 1 to 3."""

import hashlib
import hmac


def decrypt_hmac_shake(tag: bytes, ciphertext: bytes, key: bytes) -> bytes:
    """Return the plaintext. Raises ValueError unless `tag` is its HMAC-SHA-256 under `key`."""
    keystream = hashlib.shake_256(key + tag).digest(len(ciphertext))
    plaintext = (int.from_bytes(ciphertext) ^ int.from_bytes(keystream)).to_bytes(len(ciphertext))
    if not hmac.compare_digest(hmac.digest(key, plaintext, "sha256"), tag):
        raise ValueError("The tag does not match the plaintext.")
    return plaintext

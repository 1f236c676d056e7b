"""A ps is its own first client, and the others wait until it has been.

A TensorFlow server that has no client rebuilds some of its state for a new one, without a lock.
When two arrive together, one goes on with freed memory, and the server can crash. So a ps opens an
idle context on itself that never expires, and tasks connect only once they find that context.

TensorFlow ships no Python classes for these two requests, so they are encoded here.
"""

import struct

import grpc
import tensorflow as tf

_SERVICE = "/tensorflow.eager.EagerService/"
_CONTEXT_ID = struct.pack("<Q", 1)  # Clients draw theirs at random.
_ANSWER_SECONDS = 3.0
# Protocol buffer tags: a field's number, then its type (1: eight bytes, 2: a length and bytes).
_CREATE_SERVER, _CREATE_ID, _KEEP_ID = (bytes([n << 3 | t]) for n, t in ((1, 2), (7, 1), (1, 1)))


def open_for_clients(address: str, server: tf.train.ServerDef) -> None:
    body = server.SerializeToString()
    assert len(body) < 2**14
    length = bytes([len(body) & 0x7F | 0x80, len(body) >> 7])  # A varint of two bytes.
    _call(address, "CreateContext", _CREATE_SERVER + length + body + _CREATE_ID + _CONTEXT_ID, None)


def why_closed(address: str) -> str | None:
    try:
        _call(address, "KeepAlive", _KEEP_ID + _CONTEXT_ID, _ANSWER_SECONDS)
    except grpc.RpcError as error:
        is_silent = error.code() is grpc.StatusCode.DEADLINE_EXCEEDED
        return "it does not answer" if is_silent else "it is starting, or is not a ps"
    return None


def _call(address: str, method: str, request: bytes, seconds: float | None) -> None:
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        channel.unary_unary(_SERVICE + method)(request, timeout=seconds)

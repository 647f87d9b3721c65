"""Puts TLS and SASL before a broker on loopback that has neither.

PORT_FILE BROKER_PORT [--tls NAME] [--client-ca FILE] [--sasl]

It takes user `me` with password `pass,word=`, and any token that begins with `good`. Logins go to stderr.
"""

import argparse
import asyncio
import base64
import hashlib
import hmac
import secrets
import ssl
import struct
import sys
from pathlib import Path

SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36
AUTHENTICATION_FAILED = 58
HOST, PASSWORD = "127.0.0.1", b"pass,word="

parser = argparse.ArgumentParser()
parser.add_argument("port_file", type=Path)
parser.add_argument("broker_port", type=int)
parser.add_argument("--tls")
parser.add_argument("--client-ca")
parser.add_argument("--sasl", action="store_true")
options = parser.parse_args()


def login(mechanism):
    """Is sent each message of the client, and yields each answer with whether it is the last."""
    first = yield
    if mechanism == "PLAIN":
        assert first.split(b"\0")[1:] == [b"me", PASSWORD]
        yield b"", True
    elif mechanism == "OAUTHBEARER":
        assert b"\x01auth=Bearer good" in first
        yield b"", True
    else:
        digest, salt = mechanism.removeprefix("SCRAM-").replace("-", "").lower(), secrets.token_bytes(16)
        first = first.removeprefix(b"n,,")
        assert first.startswith(b"n=me,r=")
        challenge = b"r=%sserver,s=%s,i=4096" % (first.removeprefix(b"n=me,r="), base64.b64encode(salt))
        final, proof = (yield challenge, False).split(b",p=")
        salted, exchange = hashlib.pbkdf2_hmac(digest, PASSWORD, salt, 4096), b",".join([first, challenge, final])
        client_key, server_key = (hmac.digest(salted, name, digest) for name in [b"Client Key", b"Server Key"])
        signature = hmac.digest(hashlib.new(digest, client_key).digest(), exchange, digest)
        assert base64.b64decode(proof) == bytes(a ^ b for a, b in zip(client_key, signature))
        yield b"v=" + base64.b64encode(hmac.digest(server_key, exchange, digest)), True


def with_sasl(versions, flexible):
    """Adds SASL's two requests to an answer to ApiVersions."""
    count, tags = (struct.Struct(">B"), b"\0") if flexible else (struct.Struct(">i"), b"")
    added = struct.pack(">3h", SASL_HANDSHAKE, 0, 1) + tags + struct.pack(">3h", SASL_AUTHENTICATE, 0, 0) + tags
    return versions[:6] + count.pack(count.unpack_from(versions, 6)[0] + 2) + added + versions[6 + count.size :]


def sized(data):
    return struct.pack(">i", len(data)) + data


async def read_frame(stream):
    return await stream.readexactly(int.from_bytes(await stream.readexactly(4)))


async def serve(from_client, to_client):
    from_broker, to_broker = await asyncio.open_connection(HOST, options.broker_port)
    ports = options.broker_port, to_client.get_extra_info("sockname")[1]
    broker_address, own_address = (HOST.encode() + struct.pack(">i", port) for port in ports)
    admitted = not options.sasl
    try:
        while True:
            request = await read_frame(from_client)
            key, version, correlation, name_length = struct.unpack_from(">hh4sh", request)
            body = request[10 + name_length :]
            if key == SASL_HANDSHAKE:
                mechanism = body[2:].decode()
                next(steps := login(mechanism))
                response = correlation + struct.pack(">hi", 0, 1) + body
            elif key == SASL_AUTHENTICATE:
                try:
                    (answer, admitted), error = steps.send(body[4:]), 0
                except AssertionError:
                    answer, error = b"", AUTHENTICATION_FAILED
                if admitted or error:
                    print("refused" if error else "admitted", mechanism, file=sys.stderr)
                response = correlation + struct.pack(">hh", error, -1) + sized(answer)
            elif admitted or key == API_VERSIONS:
                to_broker.write(sized(request))
                response = (await read_frame(from_broker)).replace(broker_address, own_address)
                if key == API_VERSIONS and response[4:6] == b"\0\0":
                    response = with_sasl(response, version >= 3)
            else:
                return
            to_client.write(sized(response))
    except (asyncio.IncompleteReadError, OSError):
        pass
    finally:
        to_client.close()
        to_broker.close()


async def main():
    context = None
    if options.tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(f"{options.tls}.pem", f"{options.tls}.key")
    if options.client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(options.client_ca)
    server = await asyncio.start_server(serve, HOST, 0, ssl=context)
    options.port_file.write_text(str(server.sockets[0].getsockname()[1]))
    print("listening", file=sys.stderr)
    await server.serve_forever()


asyncio.run(main())

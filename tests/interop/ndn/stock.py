"""Clients made of stock python-ndn and ndn-python-repo. They run in this folder's own venv."""

import asyncio
import base64
import json
import os
import sys
import time
from pathlib import Path

from ndn.app import NDNApp
from ndn.app_support.light_versec import DEFAULT_USER_FNS, Checker, compile_lvs, lvs_validator
from ndn.encoding import Component, Name, NameField, RepeatedField, TlvModel, parse_tl_num
from ndn.security import KeychainDigest
from ndn_python_repo.clients import CommandChecker
from ndn_python_repo.command.repo_commands import CheckPrefix, RepoCommandParameter
from ndn_python_repo.utils import PubSub


class Names(TlvModel):
    names = RepeatedField(NameField())


def first_value(content):
    at = parse_tl_num(content)[1]
    size, width = parse_tl_num(content, at)
    return content[at + width : at + width + size]


async def verify(app, grant_file, stream):
    """Fetch all of a stream, checking each packet's chain, and list what was fetched."""
    grant = json.loads(await asyncio.to_thread(Path(grant_file).read_text))
    checker = Checker(compile_lvs(grant["schema"]), DEFAULT_USER_FNS)
    validator = lvs_validator(checker, app, base64.b64decode(grant["anchor"]))

    async def fetch(name, **options):
        found, _, content = await app.express_interest(name, validator=validator, **options)
        print(Name.to_str(found))
        return content

    await fetch(f"{grant['authority']}/PUBPARAMS", can_be_prefix=True, must_be_fresh=True)
    await fetch(f"{stream}/CK", can_be_prefix=True)
    state = await fetch(f"{grant['prefix']}/hello", can_be_prefix=True, must_be_fresh=True)
    for *topic, last in Names.parse(first_value(state)).names:
        if Name.to_str(topic) == f"{stream}/MANIFEST":
            for number in range(1, Component.to_number(last) + 1):
                manifest = await fetch([*topic, Component.from_number(number, 8)])
                for name in Names.parse(first_value(manifest)).names:
                    await fetch(name)


async def insert(app, count):
    """Insert packets by ranges of 100, four ranges at a time, and print how many a second."""
    prefix, repo = Name.from_str("/bench"), Name.from_str("/repo")
    ranges = [[*prefix, Component.from_str(f"r{n}")] for n in range(int(count) // 100)]
    names = ([*base, Component.from_segment(n)] for base in ranges for n in range(100))
    packets = {Name.to_bytes(name): app.prepare_data(name, bytes(240)) for name in names}
    await app.register(prefix, lambda name, *_: app.put_raw_packet(packets[Name.to_bytes(name)]))
    publisher, checker = PubSub(app, Name.from_str("/publisher")), CommandChecker(app)
    await publisher.wait_for_ready()

    async def work():
        while ranges:
            command = RepoCommandParameter()
            command.name, command.start_block_id, command.end_block_id = ranges.pop(), 0, 99
            command.process_id, command.check_prefix = os.urandom(4), CheckPrefix()
            command.check_prefix.name = prefix
            assert await publisher.publish([*repo, "insert"], command.encode())
            while (
                reply := await checker.check_insert(repo, command.process_id)
            ).status_code != 200:
                assert reply.status_code != 400
                await asyncio.sleep(0.02)

    began = time.perf_counter()
    await asyncio.gather(*(work() for _ in range(4)))
    print(len(packets) / (time.perf_counter() - began))


async def main(job, *arguments):
    app = NDNApp(keychain=KeychainDigest())

    async def run():
        try:
            await {"verify": verify, "insert": insert}[job](app, *arguments)
        finally:
            app.shutdown()

    await app.main_loop(run())


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

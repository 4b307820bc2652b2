"""As much of Iceberg's REST protocol as reading and committing take, on loopback, over pyiceberg's SQL catalog."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import CommitTableRequest

TOKEN = "rest-token-71c4"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, answer = self._answer(self.path.partition("?")[0].split("/")[3:], body)
        except (NoSuchTableError, CommitFailedException) as error:
            status, answer = 404 if isinstance(error, NoSuchTableError) else 409, None
        error = {"error": {"message": f"status {status}", "type": "Refused", "code": status}}
        data = b"" if self.command == "HEAD" else json.dumps(answer or error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_HEAD = do_GET

    def _answer(self, path, body):
        catalog = self.server.catalog
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, None
        if not path:
            return 200, {"defaults": {}, "overrides": {}}
        if self.command != "POST":
            table = catalog.load_table((path[0], path[2]))
        elif len(path) == 2:
            asked = json.loads(body)
            spec, schema = PartitionSpec.model_validate(asked["partition-spec"]), Schema.model_validate(asked["schema"])
            table = catalog.create_table_transaction((path[0], asked["name"]), schema, partition_spec=spec)._table
        else:
            asked = CommitTableRequest.model_validate_json(body)
            named = SimpleNamespace(name=lambda: (path[0], path[2]))
            table = catalog.commit_table(named, asked.requirements, asked.updates)
            if self.server.loses_answers:
                return 502, None
        return 200, {
            "metadata-location": table.metadata_location,
            "metadata": json.loads(table.metadata.model_dump_json()),
        }

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def served(folder):
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.catalog = SqlCatalog(
            "behind", uri=f"sqlite:///{folder}/behind.db", warehouse=f"file://{folder}/warehouse"
        )
        server.catalog.create_namespace("shop")
        server.loses_answers, server.uri = False, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

"""The webhook, against a receiver on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from sqlalchemy import update

from hpo.storage import schema
from hpo.sweeps import endings
from tests.support.product import toy_study


@pytest.mark.parametrize(
    ("status", "posts"), [(200, 1), (301, 1), (400, 1), (404, 1), (408, 2), (429, 2), (503, 2)]
)
def test_the_message_suits_slack_and_only_what_may_pass_is_tried_again(workspace, status, posts):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            self.end_headers()

    study = {key: value for key, value in toy_study(trials=1).items() if key != "name"}
    with HTTPServer(("127.0.0.1", 0), Receiver) as hook:
        threading.Thread(target=hook.serve_forever, args=[0.01], daemon=True).start()
        workspace.configure(webhook=f"http://127.0.0.1:{hook.server_port}/")
        local = workspace.local()
        sweep = {"name": "batch", "study": study, "matrix": {"search.seed": [7]}}
        local.submit_sweep_file(workspace.write(sweep))
        workspace.drive()
        endings.close_runs(local.context)
        for _ in range(2):
            endings.deliver_webhooks(local.context)
            with local.context.database.writing() as connection:
                waiting = schema.sweeps.c.notify_at.is_not(None)
                connection.execute(update(schema.sweeps).where(waiting).values(notify_at=0))
        hook.shutdown()
    said = "Run 1 of batch has ended. Studies finished: 1 of 1. The best is batch-7."
    assert [(each["text"], len(each["studies"])) for each in received] == [(said, 1)] * posts

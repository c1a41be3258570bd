"""A small server on loopback that speaks the completions interface, with real servers' faults."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import torch

NAME = "tiny"


class StandIn(ThreadingHTTPServer):
    """Like vLLM, unless its attributes are changed.

    Attributes:
        intercept: Gets each request's body and headers, and may give (status, reply, *headers).
        requests: The bodies and headers that it got.
    """

    takes_ids = echoes = checks_name = True
    adds_start = hides_marks = is_shifted = False
    jitter, reads_at_most, max_model_len = 0, None, None

    def __init__(self, model, tokenizer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model, self.tokenizer, self.requests = model, tokenizer, []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.intercept = lambda body, headers: None
        self._lock, self._random = threading.Lock(), random.Random(0)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def client(self, **options):
        defaults = {"base_url": self.url, "api_key": "sk-unused", "max_retries": 0}
        return openai.OpenAI(**defaults | options)

    def reply(self, body):
        if body is None:
            return 200, {"data": [{"id": NAME, "max_model_len": self.max_model_len}]}
        if self.checks_name and body["model"] != NAME:
            return 404, {"error": {"message": f"The model {body['model']} does not exist."}}
        if not (self.takes_ids or isinstance(body["prompt"], str)):
            return 422, {"detail": "prompt must be a string"}
        with self._lock:
            return 200, self._complete(body)

    @torch.no_grad()
    def _complete(self, body):
        tokenizer, read = self.tokenizer, body["prompt"]
        read = tokenizer.encode(read, add_special_tokens=False) if isinstance(read, str) else read
        ids = ([tokenizer.bos_token_id] * self.adds_start + read)[-(self.reads_at_most or 0) :]
        n_read, has_ended = len(ids), False
        while len(ids) < n_read + body["max_tokens"] and not has_ended:
            table = self.model(torch.tensor([ids]), use_cache=False).logits[0].log_softmax(1)
            # A random model would write bytes that are no text.
            allowed = tokenizer.convert_tokens_to_ids(list("abcdefgh."))
            ids = [*ids, allowed[int(table[-1, allowed].argmax())]]
            has_ended = tokenizer.decode(ids[-1:]) == "." and len(ids) > n_read + 2
        echoes = body.get("echo") and self.echoes
        shift = int(bool(echoes and self.is_shifted and ids[0] != tokenizer.bos_token_id))
        scores = [float(table[min(i + shift, len(table) - 1), t]) for i, t in enumerate(ids[1:])]
        scores = [None, *(s + self._random.uniform(-1, 1) * self.jitter for s in scores)]
        shown = range(0 if echoes else n_read, len(ids))
        shown = [i for i in shown if not (self.hides_marks and ids[i] in tokenizer.all_special_ids)]
        choice = {
            "text": "".join(tokenizer.decode([ids[i]]) for i in shown),
            "finish_reason": "stop" if has_ended else "length",
            "logprobs": {
                "tokens": [tokenizer.decode([ids[i]]) for i in shown],
                "token_logprobs": [scores[i] for i in shown],
            },
        }
        usage = {"prompt_tokens": n_read, "completion_tokens": len(ids) - n_read}
        return {"choices": [choice], "usage": usage}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(length) or "null")
        self.server.requests.append((body, self.headers))
        status, reply, *more = self.server.intercept(body, self.headers) or self.server.reply(body)
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Retry-After-Ms": "1"}.items():
            self.send_header(name, value)
        for name, value in more:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass

"""What is refused while a request is still bytes, before the application sees it."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from smoothcert.app.problems import MEDIA_TYPE, RefusalError

HEADER_BYTES = 256 * 2**10
_RULES = "Send plain HTTP/1.1, with a URL under 64 KiB and headers under 256 KiB."


class BoundedProtocol(HttpToolsProtocol):
    """The fast parser would keep a request's headers in memory however long they are, before any key is checked."""

    _outside_body = 0

    def data_received(self, data: bytes) -> None:
        self._outside_body += len(data)
        super().data_received(data)
        if self._outside_body > HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too long.")

    def on_body(self, body: bytes) -> None:
        self._outside_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._outside_body = 0
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        """As a problem, like every other refusal."""
        body = RefusalError(400, "http", f"{msg} {_RULES}").problem.model_dump_json().encode()
        head = ["HTTP/1.1 400 Bad Request", f"content-type: {MEDIA_TYPE}", f"content-length: {len(body)}"]
        self.transport.write("\r\n".join([*head, "connection: close", "", ""]).encode() + body)
        self.transport.close()

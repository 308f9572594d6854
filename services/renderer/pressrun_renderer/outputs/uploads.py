"""`OutputUploadService`."""

from google.protobuf.empty_pb2 import Empty
from sqlalchemy import Connection

from pressrun.api.renderer.v1.work_pb2 import SaveOutputPieceRequest
from pressrun.runtime.service import Runtime
from pressrun.runtime.state.database import insert_if_absent
from pressrun_renderer.settings import RendererSettings
from pressrun_renderer.tables import output_pieces


class OutputUploadService:
    def __init__(self, runtime: Runtime[RendererSettings]) -> None:
        self._runtime = runtime

    async def save_output_piece(self, request: SaveOutputPieceRequest) -> Empty:
        def save(tx: Connection) -> None:
            piece = {
                "run_id": self._runtime.tasks.hold(tx, request.claim).owner,
                "claim_token": request.claim.token,
                "position": request.position,
                "sequence": request.sequence,
                "data": request.data,
            }
            insert_if_absent(tx, output_pieces, piece)

        await self._runtime.database.write(save)
        return Empty()

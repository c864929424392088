"""Beam's Python worker for one TaskManager or Spark executor on the same host: `python worker.py [ADDRESS]`.

Beam's own `worker_pool_main` starts a process for every job, which imports TensorFlow again, and listens on every
interface. This one stays alive, and listens on loopback: whoever reaches the port can run code here.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from mlcore.environment import set_up_process
from mlcore.pipeline.stages.preloading import import_libraries


def main(address: str = "127.0.0.1:50000") -> None:
    set_up_process()
    # Before any thread starts, since two that import TensorFlow at once can deadlock.
    import_libraries()
    import grpc
    from apache_beam.portability.api import beam_fn_api_pb2_grpc as api
    from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

    server = grpc.server(ThreadPoolExecutor())
    api.add_BeamFnExternalWorkerPoolServicer_to_server(BeamFnExternalWorkerPoolServicer(), server)
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])

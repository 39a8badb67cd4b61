import signal
import subprocess
from pathlib import Path

from sayso.agent import Decision
from tests.cli.payment_app import create_agent, open_reviews, read_payments
from tests.cli.processes import SAYSO_COMMAND
from tests.support.web_server import wait_until

APP_SOURCE = "from tests.cli.payment_app import create_agent\nagent = create_agent({url!r})\n"


def test_two_postgres_workers_resume_each_decided_thread_once(postgres):
    url = postgres.create_database()
    Path("app.py").write_text(APP_SOURCE.format(url=url))
    command = [*SAYSO_COMMAND, "worker", "--app", "app.py:agent"]
    expected_payments = [f"p{index} 5000" for index in range(8)]
    with create_agent(url) as agent:
        review_ids = open_reviews(agent, *(f"pay {payment}" for payment in expected_payments))
        workers = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
        try:
            assert all("Working on" in worker.stderr.readline() for worker in workers)
            agent.queue.decide_all(review_ids, Decision("approve", "ana"))
            wait_until(lambda: len(read_payments()) >= len(expected_payments), 120)
        finally:
            for worker in workers:
                worker.send_signal(signal.SIGTERM)
        logs = "".join(worker.communicate()[1] for worker in workers)
    assert [worker.returncode for worker in workers] == [0, 0]
    assert logs.count("finished") == 8
    assert sorted(read_payments()) == expected_payments

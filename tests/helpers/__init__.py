"""What several test files share: graphs, slow twins of the kernels, and checks."""

import pytest

pytest.register_assert_rewrite("helpers.checks", "helpers.graphs", "helpers.runs")

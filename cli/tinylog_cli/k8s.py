"""tinylog k8s"""

from pathlib import Path

import click

from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.node.config import Config, load_config
from tinylog_raft.supervisor.kubernetes.manifests import DATA_DIR, manifests, variables
from tinylog_raft.supervisor.kubernetes.spec import Spec, read_spec
from tinylog_raft.supervisor.kubernetes.yaml_text import to_yaml
from tinylog_raft.util.toml_file import check_key


@click.group()
def k8s() -> None:
    """Generate Kubernetes manifests for a cluster."""


@k8s.command()
@click.option(
    "-f",
    "--file",
    "path",
    type=click.Path(path_type=Path),
    required=True,
    metavar="FILE",
    help="The TOML file that describes the cluster.",
)
def render(path: Path) -> None:
    """Print the Kubernetes manifests for a cluster.

    The manifests are a headless Service, a StatefulSet and a PodDisruptionBudget.

    \b
      tinylog k8s render -f cluster.toml | kubectl apply -f -

    A minimal file:

    \b
      image = "tinylog:0.1.0"
      insecure = true
    """
    spec = read_spec(path)
    _check_node_settings(path, spec)
    click.echo(to_yaml(manifests(spec)), nl=False)


def _check_node_settings(path: Path, spec: Spec) -> None:
    """Validate the file's node settings before they become environment variables.

    A node ignores an unknown variable, and an invalid value would show only as a crashing pod.
    """
    for name in spec.settings:
        check_key(path, name, Config.__struct_fields__)
    try:
        load_config({"data_dir": DATA_DIR}, variables(spec.settings), None)
    except InvalidSettingError as error:
        raise InvalidSettingError(f"{path}: [settings]: {error}") from None

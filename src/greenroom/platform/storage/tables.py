"""Every table by its name. Importing this makes `metadata` whole."""

from greenroom.platform.storage.schema.columns import metadata
from greenroom.platform.storage.schema.identity import keys, people, roles, sign_ins
from greenroom.platform.storage.schema.registry import (
    TEAM,
    agent_files,
    agents,
    bundles,
    catalog,
    catalog_files,
    connection_keys,
    current_versions,
    deleted_agents,
    edits,
    file_uploads,
    files,
    links,
    saved_cases,
    secrets,
    set_members,
    signers,
    versions,
)
from greenroom.platform.storage.schema.releases import (
    canaries,
    canary_subjects,
    deployments,
    promotion_rules,
    promotions,
    releases,
    test_cases,
    test_runs,
    test_trials,
)
from greenroom.platform.storage.schema.runs import (
    canary_runs,
    erasures,
    notes,
    run_feedback,
    run_shares,
    run_texts,
    run_totals,
    run_traces,
    run_verdicts,
    runs,
    signal_totals,
)
from greenroom.platform.storage.schema.server import audit, outdated, settings, state
from greenroom.platform.storage.schema.spending import budgets, rate_limits, spending, user_rates
from greenroom.platform.storage.schema.work import (
    approvals,
    deliveries,
    jobs,
    leases,
    logs,
    outbox,
    progress,
    records,
    replies,
    schedules,
)

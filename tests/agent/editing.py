from fleet_agent.agent.actions import Malformed
from fleet_agent.agent.dialects.reply import actions_in
from fleet_agent.agent.edits.apply import apply_edits
from fleet_agent.agent.edits.draft import EditError
from fleet_agent.diagnosis.site import Scope


def texts_after(reply, visible, shown, scope=None):
    """Return the changed files. Raise what the model would be told if nothing changes."""
    actions = actions_in(reply)
    for action in actions:
        if isinstance(action, Malformed):
            raise EditError(action.reason)
    edited = apply_edits(actions, {}, visible, scope or Scope(), shown)
    if not edited.texts:
        raise EditError(edited.refusal or " ".join(edited.notes))
    return edited.texts

"""From a reply, in any of the forms that models write, to typed actions."""

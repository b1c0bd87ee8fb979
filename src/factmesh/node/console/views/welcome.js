// Signing in with a token.

import { signIn } from "../api.js";
import { h } from "../dom.js";
import { field, form, input } from "../forms.js";
import { card, heading, note } from "../parts.js";
import { message } from "../words.js";

const WRONG = "The site does not know this token. Copy it again, or ask for a new one.";

export default function welcome(reason, enter) {
  const token = input({ type: "password", required: true });
  async function submit() {
    const secret = token.value.trim();
    if (!/^[!-~]+$/.test(secret)) throw new Error(WRONG);
    try {
      await signIn(secret);
    } catch (error) {
      throw error.status === 401 && error.message.includes("Authorization")
        ? new Error(WRONG)
        : error;
    }
    await enter();
  }
  const hint =
    "The site's administrator gives you one. This page uses it once and does not keep it.";
  return card(
    null,
    heading("Sign in", "See what this site holds, and who gets it."),
    reason && note("", message(reason)),
    form("Sign in", submit, field("Token", token, hint)),
    h(
      "p.quiet",
      message("At the site's own machine, `factmesh console` signs you in with no token."),
    ),
  );
}

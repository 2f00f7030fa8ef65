import { Refusal, signIn } from "../api.js";
import { html, useState } from "../view.js";
import { Form } from "./widgets.js";

export function SignIn() {
  const [isWrong, setWrong] = useState(false);
  /** @param {Record<string, string>} fields */
  const submit = ({ token }) =>
    signIn(token).catch((error) => {
      if (!(error instanceof Refusal && error.status === 401)) throw error;
      setWrong(true);
    });
  return html`<${Form} class="sign-in" action=${submit}>
    <img src="icon.svg" alt="" />
    <h1>Sign in to Outlast</h1>
    <p class="muted">Enter the <code>OUTLAST_TOKEN</code> that this service was started with.</p>
    <input name="token" type="password" required autofocus autocomplete="current-password" aria-label="Token" placeholder="Token" />
    ${isWrong && html`<p class="failure" role="alert">That is not the token.</p>`}
    <button class="button primary">Sign in</button>
  <//>`;
}

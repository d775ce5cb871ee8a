// Signing in and out. Each tab keeps its own token, so a link that is opened in one tab never changes another.
// The browser also remembers a token for new tabs.

import { address, hrefWith } from "./address.js";
import { get } from "./api.js";
import { $, toast } from "./dom.js";
import { state } from "./state.js";

const BAD_LINK = "That link has expired or has been revoked.";
const BAD_SIGN_IN = "Your sign-in has expired or has been revoked.";
const SIGNED_OUT = "You have signed out. Your link works until it expires, or until you revoke its token.";

const otherTabs = new BroadcastChannel("sign-out");

/** Moves the token of a sign-in link out of the address bar. True if there was one. */
function takeOffer() {
  const { token } = address();
  if (!token) return false;
  history.replaceState(null, "", hrefWith({ token: null }));
  sessionStorage.setItem("offered", token);
  return true;
}

/** Whom a token stands for, or null if it is no good. */
async function ownerOf(token) {
  if (!/^[\w-]+$/.test(token ?? "")) return null;
  return get("v1/me", {}, { token }).catch((problem) => {
    if (problem.status === 401) return null;
    throw problem;
  });
}

/** Settles this tab's token, and says whether it has one. It throws if the daemon cannot be asked. */
export async function signIn() {
  const offered = sessionStorage.getItem("offered");
  let cause = sessionStorage.getItem("cause");
  let token = sessionStorage.getItem("token") ?? (cause ? null : localStorage.getItem("token"));
  const me = await ownerOf(offered);
  if (me) {
    const remembered = me.read_only && (await ownerOf(localStorage.getItem("token")));
    if (!remembered || remembered.read_only) localStorage.setItem("token", offered);
    token = offered;
  } else if (offered) {
    cause = BAD_LINK;
    if (token) toast(`${BAD_LINK} Your earlier sign-in stays.`);
  }
  sessionStorage.removeItem("offered");
  sessionStorage.removeItem("cause");
  if (token) sessionStorage.setItem("token", token);
  state.token = token;
  $("#cause").textContent = token ? "" : cause;
  return Boolean(token);
}

/** It loads the page again, so that nothing of the user's stays on it. */
function leave(cause) {
  sessionStorage.removeItem("token");
  sessionStorage.setItem("cause", cause);
  location.reload();
}

function signOut() {
  sessionStorage.clear();
  localStorage.removeItem("token");
  leave(SIGNED_OUT);
}

takeOffer();
addEventListener("hashchange", () => takeOffer() && location.reload());
addEventListener("refused", () => {
  if (localStorage.getItem("token") === state.token) localStorage.removeItem("token");
  leave(BAD_SIGN_IN);
});
addEventListener("storage", ({ key, newValue }) => {
  if (key === "token" && newValue && state.link === "out") location.reload();
});
otherTabs.addEventListener("message", signOut);
$("#sign-out").addEventListener("click", () => {
  otherTabs.postMessage("signed out");
  signOut();
});

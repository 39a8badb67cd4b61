import { successHandlers } from "./forms.js";
import { refreshPage } from "./live.js";

successHandlers.showSignInLink = ({ name, token }, form) => {
  const notice = document.getElementById("issued");
  notice.hidden = false;
  notice.querySelector("b").textContent = name;
  notice.querySelector("input").value = `${location.origin}/signin#token=${token}`;
  notice.querySelector("input").select();
  form.reset();
  return refreshPage();
};

from playwright.sync_api import expect

from tests import footage
from tests.service.api.remote_server import run_remote_server


def test_a_form_on_another_site_cannot_submit_a_job(chromium, service, tmp_path):
    clip = footage.make_moving_scene(5).write(tmp_path / "clip.mp4")
    with run_remote_server(clip) as other_site, chromium.new_context() as context:
        page = context.new_page()
        page.goto(f"http://{other_site.host}/")
        page.set_content(f"""
            <form method="post" enctype="multipart/form-data" action="{service.url}/v1/jobs">
              <input type="file" name="video"><input name="box" value="40,60,48,40"><button>Send</button>
            </form>""")
        page.locator("[name=video]").set_input_files(clip)
        page.get_by_text("Send").click()
        expect(page.locator("body")).to_contain_text("origin_not_allowed")
